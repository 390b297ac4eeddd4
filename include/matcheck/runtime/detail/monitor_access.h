#pragma once

// The steps of Monitor::check one by one, for the library's own integrations, which sample a call
// before they describe it. They count its work with Monitor::count_work.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "matcheck/runtime/detail/multiply_adds.h"
#include "matcheck/runtime/monitor.h"

namespace matcheck::detail {
struct PreparedChecksums;
}

namespace matcheck::detail::inline MATCHECK_MODE {

/// All that a first look reads of a layer's weights. It lasts until they are replaced.
struct ChecksumBytes {
  const PreparedChecksums* start = nullptr;
  std::size_t size = 0;
};

/// A linear layer's call without a bias, on one dense row that fits it. The output is f32.
struct SingleRow {
  const PreparedChecksums& checksums;
  const void* input;
  DType input_dtype;
  const void* output;
};

/// What is set overrides MonitorOptions::verify for one layer.
struct LayerOptions {
  std::optional<double> row_share = std::nullopt;
  /// For unprepared checks, and for weights that are added afterwards.
  std::optional<int> groups = std::nullopt;
};

struct MonitorAccess {
  /// No thread may be checking the layer meanwhile. Monitor::add gives a handle ahead of weights.
  static Status configure(Monitor& monitor, Layer layer, const LayerOptions& options);
  /// The Monitor's own groups if it has some, or else as few as keep a layer of `columns` outputs
  /// as sensitive as a wide one.
  static int groups_for(const Monitor& monitor, std::int64_t columns, DType output,
                        Device device = {}) noexcept;

  /// Samples a call, and counts it if it is skipped. It takes a foreign layer's, so that the check
  /// can say what is wrong.
  static bool takes_call(Monitor& monitor, Layer layer);
  static void skip(Monitor& monitor, Layer layer, std::int64_t calls = 1) noexcept;
  /// Whether calls are being checked because one has failed, whatever the sampling.
  static bool follows_failure(const Monitor& monitor) noexcept;

  /// Announces an error, and counts it if the layer is one of the Monitor's.
  static Inspection refuse(Monitor& monitor, Layer layer, const Status& status);
  /// Counts a taken call that the integration has judged itself. This and `charge` require one of
  /// the Monitor's layers.
  static void count(Monitor& monitor, Layer layer, const Report& report);
  /// Books time that the integration has just spent, also against the budget.
  static void charge(Monitor& monitor, Layer layer, double seconds);

  /// `verify` of a product with a layer's weights, without the copy of them that an Operation
  /// makes. No Monitor hears of it.
  static Report verify_product(const Operand& input, const PreparedWeights& weights,
                               const TensorView& output, const VerifyOptions& options,
                               Context& context) noexcept;

  /// Empty unless the layer has one probe of weights that are on the host, and not detached.
  static ChecksumBytes checksums_of(Layer layer) noexcept;
  /// The margin, if the row passes on its checksums alone. No Monitor hears of it.
  static std::optional<double> first_look(const SingleRow& row, const VerifyOptions& options,
                                          const Context& context) noexcept;

  /// The Monitor's own arithmetic wins over `usual_arithmetic`.
  static Inspection check_taken(Monitor& monitor, Layer layer, const Operation& operation,
                                const TensorView& output,
                                const std::optional<Arithmetic>& usual_arithmetic,
                                bool uses_layer_weights, Context& context,
                                const std::function<void()>& rerun = {});
  static Inspection enqueue_taken(Monitor& monitor, Layer layer, const Operand& input,
                                  const TensorView& output,
                                  const std::optional<Arithmetic>& usual_arithmetic,
                                  Context& context,
                                  const std::optional<TensorView>& bias = std::nullopt);
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
