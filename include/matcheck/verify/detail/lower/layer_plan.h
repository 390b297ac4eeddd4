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

  /// A byte each for the operation, the dtypes, the bound and the caller's flush mode.
  std::uint64_t kinds;
  /// Compared by bits, since a NaN must equal itself.
  std::uint64_t alpha;
  std::uint64_t beta;
  /// A host backend, or the name of a device's, whose sessions do not last.
  const void* backend;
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

/// What a signature takes from a call and its output.
struct CallKind {
  static CallKind of(const Call& call, const TensorView& output) noexcept {
    return {call.kind, call.a.tensor.dtype, output.dtype,
            call.bias ? std::optional(call.bias->tensor.dtype) : std::nullopt, call.scalars};
  }

  OperationKind kind;
  DType input;
  DType output;
  std::optional<DType> bias = std::nullopt;
  Scalars scalars = {};
};

inline CallSignature signature_of(const CallKind& call, const VerifyOptions& options,
                                  const void* backend, bool caller_flushes) noexcept {
  const auto as_bytes = [](auto... values) {
    std::uint64_t word = 0;
    ((word = word << 8U | static_cast<std::uint8_t>(values)), ...);
    return word;
  };
  return {as_bytes(call.kind, call.input, call.output, call.bias.has_value(),
                   call.bias.value_or(DType()), options.bound, caller_flushes),
          std::bit_cast<std::uint64_t>(call.scalars.alpha),
          std::bit_cast<std::uint64_t>(call.scalars.beta), backend, options.arithmetic};
}

/// Makes `matrix` the rows of `x`, if that is a contiguous host tensor of a modest size whose last
/// extent is `columns`.
inline bool view_dense_rows(const TensorView& x, std::int64_t columns, Matrix& matrix) noexcept {
  // Two such extents stay far from every limit.
  const auto is_modest = [](std::int64_t count) { return count > 0 && count <= 1 << 24; };
  const int last = x.shape.rank() - 1;
  if (last < 0 || last >= kMaxRank || x.strides.rank() != last + 1 || x.shape[last] != columns ||
      x.strides[last] != 1 || !is_modest(columns) || x.data == nullptr || x.offset_bytes != 0 ||
      x.device != Device() || x.nz_strip_columns != 0) {
    return false;
  }
  std::int64_t rows = 1;
  for (int axis = last - 1; axis >= 0; --axis) {
    const std::int64_t extent = x.shape[axis];
    if (extent == 1) continue;
    if (x.strides[axis] != rows * columns || !is_modest(extent) ||
        !is_modest(rows * columns * extent)) {
      return false;
    }
    rows *= extent;
  }
  matrix.base = x.data;
  matrix.dtype = x.dtype;
  matrix.rows = rows;
  matrix.columns = columns;
  matrix.column_stride_bytes = size_bytes(x.dtype);
  matrix.row_stride_bytes = columns * matrix.column_stride_bytes;
  return true;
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
  Matrix& a = problem.a.first;
  Matrix& c = problem.c.first;
  if (!view_dense_rows(call.a.tensor, b.rows, a) || !view_dense_rows(output, b.columns, c) ||
      output.shape.rank() != shape.rank() || !(has_any_rank || shape.rank() == 2) ||
      call.scalars.alpha == 0) {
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
    Matrix bias;
    if (call.bias->tensor.shape.rank() != 1 ||
        !view_dense_rows(call.bias->tensor, b.columns, bias) ||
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
