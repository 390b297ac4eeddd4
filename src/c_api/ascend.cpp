#include "matcheck/backend/ascend.h"

#include "c_api/answers.h"

matcheck_verdict matcheck_ascend_context(void* stream, matcheck_context** context,
                                         matcheck_report* report) {
  return matcheck::detail::answer_with(
      context, {}, report, [&] { return matcheck::ascend_context({.stream = stream}); });
}
