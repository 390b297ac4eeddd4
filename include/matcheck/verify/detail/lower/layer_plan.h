#pragma once

// Keeps the plan of prepared weights, so that later calls of the layer skip making it and, if their
// tensors are dense, most of the argument rules.

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <type_traits>

#include "matcheck/verify/detail/lower/call_rules.h"
#include "matcheck/verify/detail/lower/plan.h"

namespace matcheck::detail {

/// All that a plan, and the rules for dtypes and scalars, depend on besides the weights.
struct CallSignature {
  friend bool operator==(const CallSignature&, const CallSignature&) noexcept = default;

  OperationKind kind;
  DType input;
  DType output;
  std::optional<DType> bias;
  Bound bound;
  bool caller_flushes;
  /// Compared by bits, since a NaN must equal itself.
  std::array<std::uint64_t, 2> scalars;
  const char* backend_name;
  std::optional<Arithmetic> arithmetic;
};

/// Holds the plan of the first call that offers one. Any number of threads may use it at once.
class LayerPlan {
 public:
  /// Null unless the plan is for this signature. Every build mode's Plan has the same layout.
  template <class Plan>
  [[nodiscard]] const Plan* find(const CallSignature& signature) const noexcept {
    if (state_.load(std::memory_order_acquire) != State::kReady || signature_ != signature)
      return nullptr;
    return std::launder(reinterpret_cast<const Plan*>(plan_.data()));
  }

  template <class Plan>
  void offer(const CallSignature& signature, const Plan& plan) noexcept {
    static_assert(sizeof(Plan) <= sizeof(plan_) && std::is_trivially_copyable_v<Plan>);
    State empty = State::kEmpty;
    if (state_.load(std::memory_order_relaxed) != empty ||
        !state_.compare_exchange_strong(empty, State::kWriting, std::memory_order_relaxed)) {
      return;
    }
    signature_ = signature;
    new (plan_.data()) Plan(plan);
    state_.store(State::kReady, std::memory_order_release);
  }

 private:
  enum class State : std::uint8_t { kEmpty, kWriting, kReady };

  std::atomic<State> state_ = State::kEmpty;
  CallSignature signature_ = {};
  alignas(double) std::array<std::byte, sizeof(Plan)> plan_ = {};
};

inline namespace MATCHECK_MODE {

inline CallSignature signature_of(const Call& call, const TensorView& output,
                                  const VerifyOptions& options, const Backend& backend,
                                  bool caller_flushes) noexcept {
  return {call.kind,
          call.a.tensor.dtype,
          output.dtype,
          call.bias ? std::optional(call.bias->tensor.dtype) : std::nullopt,
          options.bound,
          caller_flushes,
          std::bit_cast<std::array<std::uint64_t, 2>>(call.scalars),
          backend.name().data(),
          options.arithmetic};
}

/// A contiguous host tensor of a modest size as a matrix of `columns`; otherwise one without rows.
inline Matrix as_dense_rows(const TensorView& x, std::int64_t columns) noexcept {
  constexpr std::uint64_t kModest = 1U << 24U;  // Two such extents stay far from every limit.
  const int last = x.shape.rank() - 1;
  if (last < 0 || last >= kMaxRank || x.strides.rank() != last + 1 || x.shape[last] != columns ||
      x.data == nullptr || x.offset_bytes != 0 || x.device != Device() || x.nz_strip_columns != 0) {
    return {};
  }
  std::int64_t elements = 1;
  std::int64_t rows = 1;
  for (int axis = last; axis >= 0; --axis) {
    const std::int64_t extent = x.shape[axis];
    if (static_cast<std::uint64_t>(extent - 1) >= kModest ||
        static_cast<std::uint64_t>(elements) > kModest ||
        (x.strides[axis] != elements && extent != 1)) {
      return {};
    }
    elements *= extent;
    if (axis != last) rows *= extent;
  }
  const std::int64_t item_bytes = size_bytes(x.dtype);
  if (static_cast<std::uint64_t>(elements) > kModest) return {};
  return {x.data, 0, x.dtype, rows, columns, columns * item_bytes, item_bytes};
}

inline bool overlaps_output(const void* start, std::int64_t bytes, const Matrix& c) noexcept {
  const std::uintptr_t ahead =
      reinterpret_cast<std::uintptr_t>(c.base) - reinterpret_cast<std::uintptr_t>(start);
  return ahead < static_cast<std::uintptr_t>(bytes) ||
         0 - ahead < static_cast<std::uintptr_t>(c.rows * c.row_stride_bytes);
}

/// Lowers a call of a signature that was valid before, if its tensors are dense and lie apart, and
/// so are valid too. For any other call it returns false, and the full rules decide. `b` is the
/// prepared matrix, which lies in `b_bytes` from `b_start` on.
inline bool lower_dense(const Call& call, const TensorView& output, const Matrix& b,
                        const void* b_start, std::int64_t b_bytes, Problem& problem) noexcept {
  const Shape& shape = call.a.tensor.shape;
  const bool has_any_rank = call.is_linear() || call.kind == OperationKind::kMatmul;
  const Matrix& a = problem.a.first = as_dense_rows(call.a.tensor, b.rows);
  const Matrix& c = problem.c.first = as_dense_rows(output, b.columns);
  if (a.rows == 0 || c.rows == 0 || output.shape.rank() != shape.rank() ||
      !(has_any_rank || shape.rank() == 2) || call.scalars.alpha == 0) {
    return false;
  }
  for (int axis = 0; axis + 1 < shape.rank(); ++axis) {
    if (output.shape[axis] != shape[axis]) return false;
  }
  if (overlaps_output(a.base, a.rows * a.row_stride_bytes, c) ||
      (!call.weights.detached && overlaps_output(b_start, b_bytes, c))) {
    return false;
  }
  if (call.bias) {
    Matrix bias = as_dense_rows(call.bias->tensor, b.columns);
    if (call.bias->tensor.shape.rank() != 1 || bias.rows == 0 ||
        overlaps_output(bias.base, bias.row_stride_bytes, c)) {
      return false;
    }
    bias.rows = a.rows;
    bias.row_stride_bytes = 0;
    if (call.reads_bias()) problem.bias.emplace().first = bias;
  }
  problem.geometry.m = a.rows;
  problem.geometry.k = b.rows;
  problem.geometry.n = b.columns;
  problem.b.first = b;
  problem.b.first.bind(call.quantized_b());
  return true;
}

}  // namespace MATCHECK_MODE

}  // namespace matcheck::detail
