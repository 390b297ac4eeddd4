#pragma once

// Whether strided views share memory. Comparing address ranges is not enough: the blocks of one
// matrix interleave without touching, and a blocked factorisation multiplies exactly such blocks.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <numeric>

#include "matcheck/args/detail/view_rules.h"
#include "matcheck/core/config.h"
#include "matcheck/core/tensor_view.h"

namespace matcheck::detail {

/// Decides whether some sum of `step * x`, with 0 <= x <= limit for each term, equals a target.
class BoundedSum {
 public:
  MATCHECK_RARE void add(std::int64_t step, std::int64_t limit) noexcept {
    if (step == 0 || limit == 0) return;
    Term* const end = terms_.data() + count_;
    Term* const place =
        std::find_if(terms_.data(), end, [step](const Term& term) { return term.step <= step; });
    if (place != end && place->step == step) {
      place->limit += limit;
      return;
    }
    std::copy_backward(place, end, end + 1);
    *place = {step, limit};
    ++count_;
  }

  /// The problem is NP-hard in general. Strides from slicing and permuting take a few steps; past
  /// the work limit the answer is no, because a refusal needs proof.
  MATCHECK_RARE [[nodiscard]] bool reaches(std::int64_t target) noexcept {
    for (std::size_t index = count_; index-- > 0;) {
      Term& term = terms_[index];
      term.reach = term.step * term.limit + terms_[index + 1].reach;
      term.divisor = std::gcd(term.step, terms_[index + 1].divisor);
    }
    return search(0, target);
  }

 private:
  struct Term {
    std::int64_t step = 0;
    std::int64_t limit = 0;
    /// The largest sum, and the common divisor, of this term and all later ones.
    std::int64_t reach = 0;
    std::int64_t divisor = 0;
  };

  bool search(std::size_t index, std::int64_t target) noexcept {
    if (index == count_) return target == 0;
    const Term& term = terms_[index];
    if (target < 0 || target > term.reach || target % term.divisor != 0) return false;
    for (std::int64_t x = std::min(term.limit, target / term.step); x >= 0; --x) {
      const std::int64_t rest = target - x * term.step;
      if (rest > terms_[index + 1].reach || --work_left_ < 0) return false;
      if (search(index + 1, rest)) return true;
    }
    return false;
  }

  /// Largest step first: the axes of two views, the bytes of an element, and an empty end marker.
  std::array<Term, 2 * kMaxRank + 2> terms_ = {};
  std::size_t count_ = 0;
  int work_left_ = 1 << 16;
};

/// Requires views that passed check_layout.
inline bool share_memory(const TensorView& left, const TensorView& right) noexcept {
  if (is_empty(left.shape) || is_empty(right.shape)) return false;
  // OpenCL's buffer handles are not addresses: different handles are different memory.
  if (left.device != right.device) return false;
  if (left.device.kind == DeviceKind::kOpenCl && left.data != right.data) return false;
  const auto distance = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(right.data) -
                                                  reinterpret_cast<std::uintptr_t>(left.data));
  if (distance > 4 * kMaxSpan || distance < -4 * kMaxSpan) return false;
  const ByteRange first = *byte_range(left);
  const ByteRange second = *byte_range(right);
  if (second.begin + distance >= first.end || second.end + distance <= first.begin) return false;

  // Walk up from the lowest byte of one view and down from the highest of the other.
  BoundedSum walk;
  for (const TensorView* tensor : {&left, &right}) {
    const int item_bytes = size_bytes(tensor->dtype);
    walk.add(1, item_bytes - 1);
    for (int axis = 0; axis < tensor->shape.rank(); ++axis) {
      if (tensor->shape[axis] == 1) continue;
      walk.add(std::abs(tensor->strides[axis]) * item_bytes, tensor->shape[axis] - 1);
    }
  }
  return walk.reaches(second.end - 1 + distance - first.begin);
}

/// Whether two indices address one element. Requires a view that passed check_layout.
inline bool overlaps_itself(const TensorView& tensor) noexcept {
  if (is_empty(tensor.shape) || tensor.strides == row_major_strides(tensor.shape)) return false;
  // Two such indices first differ on some axis, by 1 or more, and later axes make up for it.
  for (int first = 0; first < tensor.shape.rank(); ++first) {
    if (tensor.shape[first] == 1) continue;
    BoundedSum walk;
    walk.add(std::abs(tensor.strides[first]), tensor.shape[first] - 2);
    std::int64_t target = -std::abs(tensor.strides[first]);
    for (int axis = first + 1; axis < tensor.shape.rank(); ++axis) {
      if (tensor.shape[axis] == 1) continue;
      walk.add(std::abs(tensor.strides[axis]), 2 * (tensor.shape[axis] - 1));
      target += std::abs(tensor.strides[axis]) * (tensor.shape[axis] - 1);
    }
    if (walk.reaches(target)) return true;
  }
  return false;
}

/// The stride of `tensor` along an axis of a shape of rank `rank` that it broadcasts to.
constexpr std::int64_t broadcast_stride(const TensorView& tensor, int axis, int rank) noexcept {
  const int own_axis = axis - (rank - tensor.shape.rank());
  return own_axis < 0 || tensor.shape[own_axis] == 1 ? 0 : tensor.strides[own_axis];
}

/// Whether `input`, broadcast to the output's shape, is the output element for element.
inline bool is_same_tensor(const TensorView& input, const TensorView& output) noexcept {
  const auto start = [](const TensorView& tensor) {
    return reinterpret_cast<std::uintptr_t>(tensor.data) +
           static_cast<std::uintptr_t>(tensor.offset_bytes);
  };
  if (start(input) != start(output) || input.dtype != output.dtype) return false;
  const int rank = output.shape.rank();
  for (int axis = 0; axis < rank; ++axis) {
    if (broadcast_stride(input, axis, rank) != broadcast_stride(output, axis, rank)) return false;
  }
  return true;
}

}  // namespace matcheck::detail
