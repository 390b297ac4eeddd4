#include "ascend/operators.h"

#include "matcheck/args/detail/view_rules.h"

namespace matcheck::detail::cann {
namespace {

void* pointer_of(const TensorView& x) { return Address{x.data, x.offset_bytes}.pointer(); }

}  // namespace

TensorView Operators::temporary(DType dtype, const Shape& shape) {
  const Result<Address> place =
      status_.ok() ? workspace_.take(element_count(shape) * size_bytes(dtype)) : status_;
  status_ = place.status();
  return view(place ? place->pointer() : nullptr, dtype, shape);
}

template <class T>
Operators::Owned<T> Operators::own(const char* function, T* created, int (*destroy)(const T*)) {
  if (created == nullptr && status_.ok()) status_ = checked(api_, function, -1);
  return {created, destroy};
}

Operators::Owned<aclTensor> Operators::describe(const TensorView& x) {
  if (!status_.ok()) return {nullptr, api_.aclDestroyTensor};
  // CANN wants an aligned base, and the rest of the way as an offset in elements.
  constexpr std::uintptr_t kBaseAlignment = 32;
  const std::int64_t item_bytes = size_bytes(x.dtype);
  auto* const first = static_cast<std::byte*>(pointer_of(x));
  const auto excess =
      static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(first) % kBaseAlignment);
  const std::int64_t stored = (excess + byte_range(x)->end - x.offset_bytes) / item_bytes;
  return own("aclCreateTensor",
             api_.aclCreateTensor(x.shape.begin(), static_cast<std::uint64_t>(x.shape.rank()),
                                  code_of(x.dtype), x.strides.begin(), excess / item_bytes, kNd,
                                  &stored, 1, first - excess),
             api_.aclDestroyTensor);
}

Operators::Owned<aclIntArray> Operators::describe(Axis axis) {
  if (!status_.ok()) return {nullptr, api_.aclDestroyIntArray};
  return own("aclCreateIntArray", api_.aclCreateIntArray(&axis.index, 1), api_.aclDestroyIntArray);
}

Operators::Owned<aclScalar> Operators::describe(Scalar scalar) {
  if (!status_.ok()) return {nullptr, api_.aclDestroyScalar};
  aclScalar* const created = std::visit(
      [&](auto value) {
        return api_.aclCreateScalar(&value, code_of(DTypeOf<decltype(value)>::value));
      },
      scalar.value);
  return own("aclCreateScalar", created, api_.aclDestroyScalar);
}

void Operators::launch(const char* name, SecondPhase phase, std::uint64_t bytes,
                       aclOpExecutor* executor) {
  const Workspace::Scope scope(workspace_);
  const Result<Address> place =
      bytes == 0 ? Address() : workspace_.take(static_cast<std::int64_t>(bytes));
  if (!place) {
    api_.aclDestroyAclOpExecutor(executor);
    status_ = place.status();
    return;
  }
  // The second phase frees the executor, even if it fails.
  status_ = checked(api_, name, phase(place->pointer(), bytes, executor, stream_));
}

TensorView Operators::cast(const TensorView& x, const TensorView& out) {
  call(api_.aclnnCast, x, code_of(out.dtype), out);
  return out;
}

TensorView Operators::abs(const TensorView& x, const TensorView& out) {
  call(api_.aclnnAbs, x, out);
  return out;
}

TensorView Operators::multiply(const TensorView& x, const TensorView& y, const TensorView& out) {
  call(api_.aclnnMul, x, y, out);
  return out;
}

TensorView Operators::subtract(const TensorView& x, const TensorView& y, float factor,
                               const TensorView& out) {
  call(api_.aclnnSub, x, y, Scalar{factor}, out);
  return out;
}

void Operators::sum(const TensorView& x, std::int64_t axis, const TensorView& out) {
  call(api_.aclnnReduceSum, x, Axis{axis}, false, int{kFloat}, out);
}

void Operators::max(const TensorView& x, std::int64_t axis, const TensorView& out) {
  call(api_.aclnnAmax, x, Axis{axis}, false, out);
}

}  // namespace matcheck::detail::cann
