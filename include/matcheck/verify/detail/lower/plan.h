#pragma once

#include <cstdint>
#include <string_view>

#include "matcheck/backend/detail/backend.h"
#include "matcheck/verify/detail/bounds/element_bound.h"
#include "matcheck/verify/detail/bounds/noise_model.h"
#include "matcheck/verify/options.h"
#include "matcheck/verify/report.h"

namespace matcheck::detail {

struct ProbeOptions {
  /// From any of the public option structs.
  template <class Options>
  static constexpr ProbeOptions from(const Options& options, DeviceKind device) noexcept {
    return {options.probe == Probe::kRowSum ? 1 : options.groups.value_or(default_groups(device)),
            options.seed, options.probe};
  }

  int groups = 1;
  std::uint64_t seed = 0;
  Probe probe = Probe::kRandom;
};

inline namespace MATCHECK_MODE {

/// The rules of a check, in numbers. They depend on neither the tensors' addresses nor the number
/// of rows, so one plan serves all the calls of a layer.
struct Plan {
  /// `caller_flushes`: the calling thread has flush-to-zero on.
  MATCHECK_RARE Plan(const ProductFacts& product, std::int64_t n, const ProbeOptions& probe_options,
                     const VerifyOptions& options, DeviceKind device, const Backend& backend,
                     bool caller_flushes) noexcept
      : probe(probe_options),
        arithmetic(options.arithmetic.value_or(
            default_arithmetic(device, product.input, product.output, backend.multiplies_f32()))),
        has_finite_scalars(is_finite(product.scalars.alpha) && is_finite(product.scalars.beta)),
        backend_name(backend.name()),
        bound(resolve_precision(product, arithmetic, options.bound,
                                device == DeviceKind::kCpu && caller_flushes)),
        own(checker_roundoff(backend, product)),
        group_columns(static_cast<double>(ceil_div(n, probe.groups))),
        noise(noise_with(NoiseModel::Extras::kNone)) {}

  [[nodiscard]] const Precision& precision() const noexcept { return bound.precision(); }

  [[nodiscard]] NoiseModel noise_with(NoiseModel::Extras extras) const noexcept {
    return {precision(), own, group_columns, extras};
  }

  /// Says in the report how the check is run.
  void describe(Report& report) const noexcept {
    report.arithmetic = arithmetic;
    report.bound = precision().bound;
    report.seed = probe.seed;
    report.groups = probe.groups;
    report.backend = backend_name;
  }

  ProbeOptions probe;
  Arithmetic arithmetic;
  bool has_finite_scalars;
  std::string_view backend_name;
  ElementBound bound;
  CheckerRoundoff own;
  double group_columns;
  /// For a screen whose suspects can be recomputed.
  NoiseModel noise;
};

}  // namespace MATCHECK_MODE

}  // namespace matcheck::detail
