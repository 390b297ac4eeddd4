#include "matcheck/backend/ascend.h"

#include <span>

#include "ascend/ascend_runtime.h"

namespace matcheck {
namespace detail {
namespace {

Result<Shape> read_array(const cann::Api& api, const char* function,
                         int (*getter)(const aclTensor*, std::int64_t**, std::uint64_t*),
                         const aclTensor* tensor) {
  std::int64_t* values = nullptr;
  std::uint64_t count = 0;
  const int code = getter(tensor, &values, &count);
  // CANN allocates with new[], also for rank 0.
  const std::unique_ptr<std::int64_t[]> owner(values);
  MATCHECK_TRY(cann::checked(api, function, code));
  return Shape(std::span(values, count));
}

/// The strip width if the storage is [..., strips, row blocks, 16, width] for the view, else 0.
std::int64_t strip_columns_of(const TensorView& tensor, const Shape& storage) {
  const int rank = tensor.shape.rank();
  if (rank < 2 || storage.rank() != rank + 2 || storage.rank() > kMaxRank || storage[rank] != 16)
    return 0;
  const std::int64_t width = storage[rank + 1];
  const bool is_transposed = tensor.strides[rank - 1] != 1;
  const std::int64_t rows = tensor.shape[is_transposed ? rank - 1 : rank - 2];
  const std::int64_t columns = tensor.shape[is_transposed ? rank - 2 : rank - 1];
  const bool fits = 0 < width && width <= 64 && storage[rank - 2] == ceil_div(columns, width) &&
                    storage[rank - 1] == ceil_div(rows, 16);
  return fits ? width : 0;
}

Status read_format(const cann::Api& api, const aclTensor* tensor, TensorView& result) {
  int format = 0;
  MATCHECK_TRY(MATCHECK_CANN(api, aclGetFormat, tensor, &format));
  const Result<Shape> storage =
      read_array(api, "aclGetStorageShape", api.aclGetStorageShape, tensor);
  if (!storage) return storage.status();
  const bool is_plain = format == cann::kNd || format == cann::kNcl || format == cann::kNchw ||
                        format == cann::kNcdhw;
  const bool is_fractal =
      format == cann::kFractalNz || (cann::kFirstFixedNz <= format && format <= cann::kLastFixedNz);
  // The format is the view's, so converted weights may still say ND.
  result.nz_strip_columns = static_cast<int>(strip_columns_of(result, *storage));
  if (is_plain || (is_fractal && result.nz_strip_columns != 0)) return {};
  return failure(
      StatusCode::kUnsupported, "format",
      "it is {}, with storage {} for the view {}; expected ND, or FRACTAL_NZ of a whole matrix",
      format, ShapeText{*storage}, ShapeText{result.shape});
}

Result<MutableView> read_tensor(const aclTensor* tensor, const Context& context, void* storage) {
  const Runtime* const runtime = runtime_of(context);
  if (runtime == nullptr || runtime->device().kind != DeviceKind::kAscend) {
    return invalid("context", "it serves no Ascend device; expected one from ascend_context");
  }
  if (tensor == nullptr) return invalid("tensor", "it is null; expected an aclTensor");
  const cann::Api& api = static_cast<const AscendRuntime*>(runtime)->api();
  if (storage == nullptr && api.aclGetRawTensorAddr == nullptr) {
    return failure(StatusCode::kUnsupported, "dlsym",
                   "CANN lacks aclGetRawTensorAddr; expected the storage's address to be passed");
  }
  if (storage == nullptr) MATCHECK_TRY(MATCHECK_CANN(api, aclGetRawTensorAddr, tensor, &storage));
  int code = 0;
  std::int64_t offset = 0;
  MATCHECK_TRY(MATCHECK_CANN(api, aclGetDataType, tensor, &code));
  MATCHECK_TRY(MATCHECK_CANN(api, aclGetViewOffset, tensor, &offset));
  const std::optional<DType> dtype = cann::dtype_of(code);
  if (!dtype)
    return failure(StatusCode::kUnsupported, "dtype",
                   "its code is {}; expected a type that DType has", code);
  const Result<Shape> shape = read_array(api, "aclGetViewShape", api.aclGetViewShape, tensor);
  if (!shape) return shape.status();
  const Result<Shape> strides = read_array(api, "aclGetViewStrides", api.aclGetViewStrides, tensor);
  if (!strides) return strides.status();

  MutableView result(storage, *dtype, *shape, *strides, runtime->device());
  if (__builtin_mul_overflow(offset, size_bytes(*dtype), &result.offset_bytes)) {
    return invalid("offset", "it is {}; expected one within memory", offset);
  }
  MATCHECK_TRY(read_format(api, tensor, result));
  return result;
}

}  // namespace
}  // namespace detail

Result<Context> ascend_context(const AscendOptions& ascend, const ContextOptions& options) {
  const Result<detail::cann::Api> api = detail::cann::load(ascend.library_directory);
  MATCHECK_TRY(detail::in_call("ascend_context", api.status()));
  const auto runtime = std::make_shared<detail::AscendRuntime>(*api, ascend.stream);
  MATCHECK_TRY(detail::in_call("ascend_context", runtime->start()));
  if (ascend.workspace != nullptr) {
    MATCHECK_TRY(
        detail::in_call("ascend_context", runtime->check_pointer("workspace", ascend.workspace)));
  }
  return detail::make_device_context(runtime, {ascend.workspace, 0}, ascend.workspace_bytes,
                                     options);
}

Result<MutableView> ascend_view(const aclTensor* tensor, const Context& context, void* storage) {
  Result<MutableView> result = detail::read_tensor(tensor, context, storage);
  MATCHECK_TRY(detail::in_call("ascend_view", result.status()));
  return result;
}

}  // namespace matcheck
