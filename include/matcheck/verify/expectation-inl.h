#pragma once

#include <new>
#include <utility>

#include "matcheck/core/detail/float_environment.h"
#include "matcheck/core/detail/scratch.h"
#include "matcheck/verify/detail/lower/call_rules.h"
#include "matcheck/verify/detail/lower/quantized_copies.h"
#include "matcheck/verify/detail/sum/expectation_state.h"
#include "matcheck/verify/detail/sum/summer.h"
#include "matcheck/verify/expectation.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Lowers the call and makes the first half of its sums. The block starts with an ExpectationState.
inline Result<SharedBlock> build_expectation(const Operation& operation,
                                             const ExpectOptions& options,
                                             Context& context) noexcept {
  const DefaultFloatEnvironment environment;
  const Call call(operation);
  MATCHECK_TRY(check_is_plain("expect", call));
  const Result<Shape> shape = check_inputs(call);
  if (!shape) return shape.status();
  MATCHECK_TRY(check_input_memory(call));
  MATCHECK_TRY(check_probe(call.name, options.groups, options.probe));
  Problem problem = lower_inputs(call, *shape);
  const Geometry& geometry = problem.geometry;
  MATCHECK_TRY(check_is_supported(call.name, call.b, geometry.k, geometry.n, context));
  MATCHECK_TRY(check_has_backend(call.name, call.a, context));
  MATCHECK_TRY(check_work(call, problem, Depth::kScreen, /*reads_c=*/false));

  const OutputSpec output = output_spec(call, *shape);
  const ProbeOptions probe = probe_for(call.weights, options, output.device.kind);
  Summer summer(problem, prepared_checksums(call.weights, geometry.k), probe, call.scalars,
                Summer::Mode::kExpectation);
  ExpectationState* home = nullptr;
  Result<SharedBlock> block = divide_new_block(call.name, context, [&](Arena& arena) {
    home = arena.take<ExpectationState>(1);
    summer.divide_results(arena);
  });
  if (!block) return block.status();
  Queue queue = open_queue(call.name, context, output.device,
                           {call.plain_a(), call.plain_b(), call.read_bias()});
  QuantizedCopies copies;
  copies.read_on_host(problem, queue, /*has_b=*/!call.weights.checksums);
  MATCHECK_TRY(divide_scratch(call.name, context, [&](Arena& arena) {
    summer.divide_scratch(arena);
    if (problem.is_quantized()) queue.stream().tiles = TileScratch(arena, geometry.k, probe.groups);
  }));
  if (!queue.status().ok() || !summer.sum_all_inputs(queue) || !queue.finish())
    return queue.status();
  new (home)
      ExpectationState{output, geometry, product_facts(call, problem), probe, summer.store()};
  return block;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE

namespace matcheck::inline MATCHECK_MODE {

MATCHECK_API Result<Expectation> expect(const Operation& operation, const ExpectOptions& options,
                                        Context& context) noexcept {
  Result<detail::SharedBlock> block = detail::build_expectation(operation, options, context);
  if (!block) return block.status();
  return Expectation(*std::move(block));
}

MATCHECK_API Result<Expectation> expect(const Operation& operation,
                                        const ExpectOptions& options) noexcept {
  Context context;
  return expect(operation, options, context);
}

}  // namespace matcheck::inline MATCHECK_MODE
