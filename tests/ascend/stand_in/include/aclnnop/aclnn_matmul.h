#pragma once

// Our own declarations for the stand-in; see acl/acl.h.

#include <aclnn/aclnn_base.h>

#include <cstdint>

extern "C" {

aclnnStatus aclnnMatmulGetWorkspaceSize(const aclTensor* a, const aclTensor* b, aclTensor* out,
                                        std::int8_t cube_math_type, std::uint64_t* workspace_bytes,
                                        aclOpExecutor** executor);
aclnnStatus aclnnMatmul(void* workspace, std::uint64_t workspace_bytes, aclOpExecutor* executor,
                        aclrtStream stream);

}  // extern "C"
