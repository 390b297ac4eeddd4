#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "matcheck/args/operand.h"
#include "matcheck/args/operation_options.h"
#include "matcheck/core/config.h"
#include "matcheck/core/context.h"
#include "matcheck/core/status.h"
#include "matcheck/core/transfers.h"
#include "matcheck/verify/options.h"

namespace matcheck {

/// A weight matrix with its checksums. Pass it to an operation in place of the matrix, and a check
/// costs O(k + n) per output row instead of reading the weights.
///
/// It borrows the matrix, which it reads only to confirm a suspect. Copies share the checksums, and
/// any number of threads may use one at once.
class PreparedWeights {
 public:
  /// What a failed Result holds. A check that receives it returns Verdict::kError.
  PreparedWeights() noexcept = default;
  PreparedWeights(detail::OperandState state, Transfers transfers) noexcept
      : state_(std::move(state)), transfers_(transfers) {}

  /// Keeps `owner`, and so the matrix, alive as long as this object or a copy is attached.
  void share_ownership(std::shared_ptr<const void> owner) noexcept {
    state_.owner = std::move(owner);
  }

  /// Lets go of the matrix, so that it can be freed or repacked. Later checks judge by the
  /// checksums and a few stored columns alone: they are less sensitive, and report small errors as
  /// kInconclusive. Copies and operations made earlier stay attached.
  void detach() noexcept {
    state_.detached = true;
    state_.tensor.data = nullptr;
    state_.owner.reset();
  }

  [[nodiscard]] bool detached() const noexcept { return state_.detached; }
  /// What the preparation brought to the host.
  [[nodiscard]] Transfers transfers() const noexcept { return transfers_; }
  /// The host memory that the checksums take. On a device they take as much again there.
  [[nodiscard]] std::size_t size_bytes() const noexcept { return state_.checksums.size_bytes(); }

  operator Operand() const noexcept {
    if (state_.checksums) return Operand(state_);
    return Operand({.preparation = detail::Preparation::kFailed});
  }

  /// For the library's own use.
  [[nodiscard]] const detail::OperandState& detail_state() const noexcept { return state_; }

 private:
  detail::OperandState state_;
  Transfers transfers_;
};

inline namespace MATCHECK_MODE {

/// Prepares `b`, of shape [k, n], for mm, addmm and matmul, or [experts, k, n] for grouped_mm. It
/// reads `b` about twice, and decodes a quantised one a tile at a time.
MATCHECK_API Result<PreparedWeights> prepare_mm(const Operand& b, const PrepareOptions& options,
                                                Context& context) noexcept;
MATCHECK_API Result<PreparedWeights> prepare_mm(const Operand& b,
                                                const PrepareOptions& options = {}) noexcept;

/// Prepares `weight`, of shape [n, k], for linear.
MATCHECK_API Result<PreparedWeights> prepare_linear(const Operand& weight,
                                                    const PrepareOptions& options,
                                                    Context& context) noexcept;
MATCHECK_API Result<PreparedWeights> prepare_linear(const Operand& weight,
                                                    const PrepareOptions& options = {}) noexcept;

/// Prepares a convolution's weight. Of `convolution`, only `groups` and `transposed` matter.
MATCHECK_API Result<PreparedWeights> prepare_convolution(const Operand& weight,
                                                         const ConvolutionOptions& convolution,
                                                         const PrepareOptions& options,
                                                         Context& context) noexcept;
MATCHECK_API Result<PreparedWeights> prepare_convolution(
    const Operand& weight, const ConvolutionOptions& convolution = {},
    const PrepareOptions& options = {}) noexcept;

}  // namespace MATCHECK_MODE
}  // namespace matcheck

#ifndef MATCHECK_COMPILED
#include "matcheck/verify/prepared_weights-inl.h"
#endif
