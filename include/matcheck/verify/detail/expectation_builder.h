#pragma once

#include <algorithm>
#include <cstdint>
#include <new>
#include <utility>

#include "matcheck/args/detail/output_rules.h"
#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/check_frame.h"
#include "matcheck/verify/detail/lower/call_rules.h"
#include "matcheck/verify/detail/sum/encoder.h"
#include "matcheck/verify/detail/sum/expectation_state.h"
#include "matcheck/verify/options.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Builds an ExpectationState for a valid problem.
class ExpectationBuilder {
 public:
  ExpectationBuilder(const Call& call, const Problem& problem, const OutputSpec& output,
                     const ExpectOptions& options) noexcept
      : problem_(problem),
        prepared_(prepared_checksums(call.weights(), problem.geometry.k)),
        state_{output, problem.geometry, product_facts(call, problem),
               probe_for(call.weights(), options, output.device.kind), problem.products_per_b()},
        products_(is_empty(output.shape) ? 0 : problem.batch_count()) {}

  void divide_block(Arena& arena) noexcept {
    const std::int64_t count = products_ == 0 ? 0 : products_ / state_.products_per_b;
    home_ = arena.take<ExpectationState>(1);
    state_.projectors = arena.take<Coefficients>(count);
    weights_ = arena.take<float>(count, padded_columns());
    groups_ = arena.take<GroupCoefficients>(count, state_.probe.groups);
    // Another rank may have a bias.
    const bool has_bias = problem_.bias || state_.probe.probe == Probe::kSharded;
    state_.forecast = ExpectedSums(arena, products_ * problem_.geometry.m, state_.probe.groups,
                                   has_bias, has_offsets(problem_.a.first));
  }

  void divide_scratch(Arena& arena) noexcept {
    const Geometry& geometry = problem_.geometry;
    if (products_ == 0) return;
    bias_row_ = arena.take<double>(problem_.bias ? geometry.n : 0);
    if (problem_.is_quantized()) tiles_ = TileScratch(arena, geometry.k, state_.probe.groups);
    if (prepared_ != nullptr) return;
    encode_ = Encoder::Scratch(arena, geometry.k, geometry.n, state_.probe.groups);
    own_checksums_ = Checksums(arena, problem_.b.first.dtype, geometry.k, geometry.n, state_.probe);
  }

  /// Returns false if the queue failed.
  [[nodiscard]] bool build(Queue& queue) noexcept {
    queue.stream().tiles = tiles_;
    const Checksums& checksums = prepared_ != nullptr ? *prepared_ : own_checksums_;
    for (std::int64_t batch = 0; batch < products_; ++batch) {
      const Block block = problem_.block(batch);
      if (batch % state_.products_per_b == 0) {
        if (prepared_ == nullptr &&
            !Encoder(queue, encode_).encode_once(block, state_.product.scalars, own_checksums_)) {
          return false;
        }
        keep(checksums.coefficients, batch / state_.products_per_b);
      }
      const ExpectedSums rows = state_.forecast.from_row(batch * problem_.geometry.m);
      if (!make_forecast(queue, block, checksums, bias_row_, rows)) return false;
    }
    if (!problem_.bias && state_.forecast.bias_sums != nullptr) {
      state_.forecast.clear_bias(products_ * problem_.geometry.m);
    }
    new (home_) ExpectationState(state_);
    return true;
  }

 private:
  [[nodiscard]] std::int64_t padded_columns() const noexcept {
    return round_up(problem_.geometry.n, kCoefficientPadding);
  }

  void keep(const Coefficients& coefficients, std::int64_t slot) noexcept {
    Coefficients& copy = *new (state_.projectors + slot) Coefficients(coefficients);
    copy.weights = weights_ + slot * padded_columns();
    copy.groups = groups_ + slot * state_.probe.groups;
    std::copy_n(coefficients.weights, padded_columns(), copy.weights);
    std::copy_n(coefficients.groups, state_.probe.groups, copy.groups);
  }

  const Problem& problem_;
  const Checksums* prepared_;
  ExpectationState state_;
  std::int64_t products_;
  ExpectationState* home_ = nullptr;
  float* weights_ = nullptr;
  GroupCoefficients* groups_ = nullptr;
  double* bias_row_ = nullptr;
  TileScratch tiles_;
  Encoder::Scratch encode_;
  Checksums own_checksums_;
};

/// The block starts with an ExpectationState.
inline Result<SharedBlock> build_expectation(const Operation& operation,
                                             const ExpectOptions& options,
                                             Context& context) noexcept {
  const DefaultFloatEnvironment environment;
  const Call call(operation);
  const Result<Shape> shape = check_inputs(call);
  if (!shape) return shape.status();
  MATCHECK_TRY(check_input_memory(call));
  MATCHECK_TRY(check_probe(call.name, options.groups, options.probe));
  const Problem problem = lower_inputs(call, *shape);
  MATCHECK_TRY(
      check_is_supported(call.name, call.b, problem.geometry.k, problem.geometry.n, context));

  ExpectationBuilder builder(call, problem, output_spec(call, *shape), options);
  Result<SharedBlock> block =
      divide_new_block(call.name, context, [&](Arena& arena) { builder.divide_block(arena); });
  if (!block) return block.status();
  MATCHECK_TRY(
      divide_scratch(call.name, context, [&](Arena& arena) { builder.divide_scratch(arena); }));
  Queue queue = open_queue(call, context, nullptr);
  if (!builder.build(queue) || !queue.finish()) return queue.status();
  return block;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
