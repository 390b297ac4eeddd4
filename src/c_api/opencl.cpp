#include "matcheck/backend/opencl.h"

#include "c_api/answers.h"

matcheck_verdict matcheck_opencl_context(void* queue, matcheck_context** context,
                                         matcheck_report* report) {
  return matcheck::detail::answer_with(context, {}, report, [&] {
    return matcheck::opencl_context({.queue = static_cast<_cl_command_queue*>(queue)});
  });
}
