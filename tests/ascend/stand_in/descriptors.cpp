#include "descriptors.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace stand_in {
namespace {

int get_array(const char* function, const Tensor* tensor, Extents Tensor::*field,
              std::int64_t** values, std::uint64_t* count) {
  return enter(function, false, [&] {
    const Extents& source = descriptors().tensors.get(tensor).*field;
    *count = source.size();
    *values = new std::int64_t[source.size()];
    std::copy(source.begin(), source.end(), *values);
  });
}

}  // namespace

Descriptors& descriptors() {
  static Descriptors instance;
  return instance;
}

std::int64_t count_of(const Extents& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

Extents contiguous_strides(const Extents& shape) {
  Extents strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::int64_t{1},
                      std::multiplies());
  return strides;
}

// NOLINTBEGIN(readability-identifier-naming): Huawei chooses these names.
extern "C" {

Tensor* aclCreateTensor(const std::int64_t* shape, std::uint64_t rank, int dtype,
                        const std::int64_t* strides, std::int64_t offset, int format,
                        const std::int64_t* storage, std::uint64_t storage_rank, void* data) {
  Tensor* created = nullptr;
  enter(__func__, false, [&] {
    Tensor tensor = {
        {shape, shape + rank}, {}, {storage, storage + storage_rank}, dtype, format, offset, data};
    tensor.strides =
        strides == nullptr ? contiguous_strides(tensor.shape) : Extents(strides, strides + rank);
    demand(reinterpret_cast<std::uintptr_t>(data) % 32 == 0, "data must be 32-byte aligned");
    demand(rank <= 8 && offset >= 0, "the rank must be at most 8, and the offset not negative");
    std::int64_t last = offset;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      demand(tensor.strides[axis] >= 0, "strides must not be negative");
      last += (tensor.shape[axis] - 1) * tensor.strides[axis];
    }
    demand(last < count_of(tensor.storage), "the view must lie in the storage");
    created = descriptors().tensors.create(tensor);
  });
  return created;
}

Scalar* aclCreateScalar(void* value, int dtype) {
  Scalar* created = nullptr;
  enter(__func__, false, [&] {
    demand(dtype == kFloat || dtype == kInt64, "the stand-in has only f32 and i64 scalars");
    created = descriptors().scalars.create(
        dtype == kFloat ? Scalar{*static_cast<float*>(value), false}
                        : Scalar{static_cast<double>(*static_cast<std::int64_t*>(value)), true});
  });
  return created;
}

Extents* aclCreateIntArray(const std::int64_t* values, std::uint64_t count) {
  Extents* created = nullptr;
  enter(__func__, false, [&] { created = descriptors().arrays.create({values, values + count}); });
  return created;
}

int aclDestroyTensor(const Tensor* tensor) {
  return enter_to_free(__func__, false, [&] { descriptors().tensors.destroy(tensor); });
}
int aclDestroyScalar(const Scalar* scalar) {
  return enter_to_free(__func__, false, [&] { descriptors().scalars.destroy(scalar); });
}
int aclDestroyIntArray(const Extents* array) {
  return enter_to_free(__func__, false, [&] { descriptors().arrays.destroy(array); });
}

int aclGetViewShape(const Tensor* tensor, std::int64_t** values, std::uint64_t* count) {
  return get_array(__func__, tensor, &Tensor::shape, values, count);
}
int aclGetViewStrides(const Tensor* tensor, std::int64_t** values, std::uint64_t* count) {
  return get_array(__func__, tensor, &Tensor::strides, values, count);
}
int aclGetStorageShape(const Tensor* tensor, std::int64_t** values, std::uint64_t* count) {
  return get_array(__func__, tensor, &Tensor::storage, values, count);
}
int aclGetViewOffset(const Tensor* tensor, std::int64_t* offset) {
  return enter(__func__, false, [&] { *offset = descriptors().tensors.get(tensor).offset; });
}
int aclGetFormat(const Tensor* tensor, int* format) {
  return enter(__func__, false, [&] { *format = descriptors().tensors.get(tensor).format; });
}
int aclGetDataType(const Tensor* tensor, int* dtype) {
  return enter(__func__, false, [&] { *dtype = descriptors().tensors.get(tensor).dtype; });
}
int aclGetRawTensorAddr(const Tensor* tensor, void** address) {
  return enter(__func__, false, [&] { *address = descriptors().tensors.get(tensor).data; });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace stand_in
