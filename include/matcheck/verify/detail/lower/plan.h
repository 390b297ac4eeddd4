#pragma once

#include <algorithm>
#include <cstdint>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/confirm/confirmer.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/detail/sum/encoder.h"
#include "matcheck/verify/detail/sum/expected_sums.h"
#include "matcheck/verify/detail/sum/row_sums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// What a check will do, and the memory for it.
struct Plan {
  Plan(const Problem& lowered, const OperandState& b_operand, const VerifyOptions& verify_options,
       DeviceKind device) noexcept
      : problem(lowered),
        weights(b_operand),
        options(verify_options),
        probe(probe_for(weights, options, device)),
        prepared(prepared_checksums(weights, problem.geometry.k)),
        screens(chooses_screen()) {}

  void divide_for_confirmation(Arena& arena) noexcept {
    const Geometry& geometry = problem.geometry;
    confirm = ConfirmScratch(arena, problem);
    if (problem.is_quantized()) tiles = TileScratch(arena, geometry.k, probe.groups);
    if (prepared != nullptr) encode = Encoder::Scratch(arena, geometry.k, geometry.n, probe.groups);
  }

  void divide(Arena& arena) noexcept {
    const Geometry& geometry = problem.geometry;
    divide_for_confirmation(arena);
    if (!screens) return;
    if (prepared == nullptr) {
      encode = Encoder::Scratch(arena, geometry.k, geometry.n, probe.groups);
      own_checksums = Checksums(arena, problem.b.first.dtype, geometry.k, geometry.n, probe);
    }
    const std::int64_t rows = std::min(geometry.m, OutputSums::kPanelRows);
    forecast = ExpectedSums(arena, rows, probe.groups, problem.bias.has_value(),
                            has_offsets(problem.a.first));
    output = OutputSums(arena, rows, probe.groups, problem.c.first.is_quantized());
    is_suspect = arena.take<bool>(rows);
    bias_row = arena.take<double>(problem.bias ? geometry.n : 0);
  }

  [[nodiscard]] const Checksums& checksums() const noexcept {
    return prepared != nullptr ? *prepared : own_checksums;
  }
  [[nodiscard]] bool has_b() const noexcept { return prepared == nullptr || !weights.detached; }

  const Problem& problem;
  const OperandState& weights;
  const VerifyOptions& options;
  ProbeOptions probe;
  const Checksums* prepared;
  bool screens;

  Checksums own_checksums;
  ConfirmScratch confirm;
  TileScratch tiles;
  Encoder::Scratch encode;
  ExpectedSums forecast;
  OutputSums output;
  bool* is_suspect = nullptr;
  double* bias_row = nullptr;

 private:
  /// Encoding B costs as much as recomputing about four rows with it, or 512 elements of a narrow
  /// output. Below that, recomputing everything is sharper and takes microseconds. In a long batch
  /// those add up, and the screen is the faster from about 64 elements a product.
  [[nodiscard]] bool chooses_screen() const noexcept {
    const Geometry& geometry = problem.geometry;
    const std::int64_t elements = problem.batch_count() * geometry.m * geometry.n;
    if (elements > options.max_recomputed_elements) return true;
    if (options.depth == Depth::kExhaustive) return false;
    if (prepared != nullptr || probe.probe == Probe::kRowSum) return true;
    const std::int64_t rows_per_b = geometry.m * problem.products_per_b();
    return geometry.k > 0 && rows_per_b > 4 &&
           rows_per_b * geometry.n > (elements > 1 << 16 ? 64 : 512);
  }
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
