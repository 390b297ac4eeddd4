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

Operators::Owned<aclIntArray> Operators::describe(std::int64_t axis) {
  if (!status_.ok()) return {nullptr, api_.aclDestroyIntArray};
  return own("aclCreateIntArray", api_.aclCreateIntArray(&axis, 1), api_.aclDestroyIntArray);
}

/// The descriptors, as temporaries of the call, live until the second phase has returned.
template <class... Parameters, class... Arguments>
void Operators::run(const Operator<Parameters...>& op, Arguments... arguments) {
  if (!status_.ok()) return;
  std::uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  status_ = checked(api_, op.name, op.plan(arguments..., &bytes, &executor));
  if (!status_.ok()) return;
  const Workspace::Scope scope(workspace_);
  const Result<Address> place =
      bytes == 0 ? Address() : workspace_.take(static_cast<std::int64_t>(bytes));
  if (!place) {
    api_.aclDestroyAclOpExecutor(executor);
    status_ = place.status();
    return;
  }
  // The second phase frees the executor, even if it fails.
  status_ = checked(api_, op.name, op.run(place->pointer(), bytes, executor, stream_));
}

TensorView Operators::cast(const TensorView& x, const TensorView& out) {
  run(api_.aclnnCast, describe(x).get(), code_of(out.dtype), describe(out).get());
  return out;
}

TensorView Operators::abs(const TensorView& x, const TensorView& out) {
  run(api_.aclnnAbs, describe(x).get(), describe(out).get());
  return out;
}

TensorView Operators::multiply(const TensorView& x, const TensorView& y, const TensorView& out) {
  run(api_.aclnnMul, describe(x).get(), describe(y).get(), describe(out).get());
  return out;
}

TensorView Operators::subtract(const TensorView& x, const TensorView& y, float factor,
                               const TensorView& out) {
  if (!status_.ok()) return out;
  const Owned<aclScalar> alpha =
      own("aclCreateScalar", api_.aclCreateScalar(&factor, kFloat), api_.aclDestroyScalar);
  run(api_.aclnnSub, describe(x).get(), describe(y).get(), alpha.get(), describe(out).get());
  return out;
}

void Operators::sum(const TensorView& x, std::int64_t axis, const TensorView& out) {
  run(api_.aclnnReduceSum, describe(x).get(), describe(axis).get(), false, int{kFloat},
      describe(out).get());
}

void Operators::max(const TensorView& x, std::int64_t axis, const TensorView& out) {
  run(api_.aclnnAmax, describe(x).get(), describe(axis).get(), false, describe(out).get());
}

}  // namespace matcheck::detail::cann
