#include "matcheck/backend/cuda.h"

#include "c_api/answers.h"

matcheck_verdict matcheck_cuda_context(int32_t device, void* stream, matcheck_context** context,
                                       matcheck_report* report) {
  return matcheck::detail::answer_with(context, {}, report, [&] {
    return matcheck::cuda_context({.device = device, .stream = static_cast<CUstream_st*>(stream)});
  });
}
