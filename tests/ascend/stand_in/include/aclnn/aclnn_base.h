#pragma once

// Our own declarations for the stand-in; see acl/acl.h.

#include <acl/acl.h>

#include <cstdint>

using aclnnStatus = std::int32_t;
struct aclTensor;
struct aclOpExecutor;

extern "C" {

aclnnStatus aclnnInit(const char* config_path);
aclnnStatus aclnnFinalize();

aclTensor* aclCreateTensor(const std::int64_t* shape, std::uint64_t rank, aclDataType dtype,
                           const std::int64_t* strides, std::int64_t offset, aclFormat format,
                           const std::int64_t* storage_shape, std::uint64_t storage_rank,
                           void* data);
aclnnStatus aclDestroyTensor(const aclTensor* tensor);

}  // extern "C"
