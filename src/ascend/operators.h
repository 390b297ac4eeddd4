#pragma once

#include <cstdint>

#include "ascend/loader.h"
#include "device/workspace.h"

namespace matcheck::detail::cann {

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
  Owned<aclIntArray> describe(std::int64_t axis);
  template <class... Parameters, class... Arguments>
  void run(const Operator<Parameters...>& op, Arguments... arguments);

  const Api& api_;
  void* stream_;
  Workspace& workspace_;
  Workspace::Scope scope_;
  Status status_;
};

}  // namespace matcheck::detail::cann
