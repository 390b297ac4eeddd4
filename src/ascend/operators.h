#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <variant>

#include "ascend/loader.h"
#include "device/workspace.h"

namespace matcheck::detail::cann {

/// Arguments that CANN takes as an aclScalar and as an aclIntArray.
struct Scalar {
  std::variant<float, std::int64_t> value;
};
struct Axis {
  std::int64_t index;
};

/// Queues CANN's operators on views with aligned elements and no negative strides. After the first
/// failure it does nothing. The thread must have the device's context current.
///
/// They also do all copying and clearing. CANN's own copy on the device needs 64-byte alignment,
/// and its memset fills a fresh host block and uploads that.
///
/// Element-wise operators broadcast, and return `out`, which never overlaps an input.
class Operators {
 public:
  Operators(const Api& api, void* stream, Workspace& workspace) noexcept
      : api_(api), stream_(stream), workspace_(workspace), scope_(workspace) {}

  [[nodiscard]] const Status& status() const noexcept { return status_; }

  [[nodiscard]] const Api& api() const noexcept { return api_; }
  /// The operator whose first phase failed, if that is what `status` tells.
  [[nodiscard]] std::string_view refusing_operator() const noexcept { return refusing_operator_; }

  /// Queues any operator. The descriptors, as temporaries, live until its second phase has
  /// returned.
  template <class... Parameters, class... Arguments>
  void call(const Operator<Parameters...>& op, const Arguments&... arguments) {
    run(op, handle_of(describe(arguments))...);
  }

  /// Contiguous memory that lasts as long as this object.
  TensorView temporary(DType dtype, const Shape& shape);

  TensorView cast(const TensorView& x, const TensorView& out);
  TensorView abs(const TensorView& x, const TensorView& out);
  TensorView multiply(const TensorView& x, const TensorView& y, const TensorView& out);
  /// x - factor * y.
  TensorView subtract(const TensorView& x, const TensorView& y, float factor,
                      const TensorView& out);
  /// In f32.
  void sum(const TensorView& x, std::int64_t axis, const TensorView& out);
  void max(const TensorView& x, std::int64_t axis, const TensorView& out);

 private:
  template <class T>
  using Owned = std::unique_ptr<T, int (*)(const T*)>;

  template <class T>
  Owned<T> own(const char* function, T* created, int (*destroy)(const T*));
  Owned<aclTensor> describe(const TensorView& x);
  Owned<aclIntArray> describe(Axis axis);
  Owned<aclScalar> describe(Scalar scalar);
  static auto describe(std::integral auto number) { return number; }
  template <class T>
  static T* handle_of(const Owned<T>& descriptor) {
    return descriptor.get();
  }
  static auto handle_of(std::integral auto number) { return number; }

  template <class... Parameters>
  void run(const Operator<Parameters...>& op, std::type_identity_t<Parameters>... arguments) {
    if (!status_.ok()) return;
    std::uint64_t bytes = 0;
    aclOpExecutor* executor = nullptr;
    status_ = checked(api_, op.name, op.plan(arguments..., &bytes, &executor));
    if (status_.ok()) return launch(op.name, op.run, bytes, executor);
    refusing_operator_ = op.name;
  }
  void launch(const char* name, SecondPhase phase, std::uint64_t bytes, aclOpExecutor* executor);

  const Api& api_;
  void* stream_;
  Workspace& workspace_;
  Workspace::Scope scope_;
  Status status_;
  std::string_view refusing_operator_;
};

}  // namespace matcheck::detail::cann
