#pragma once

// A sampled call that has several readings, because its kernel does not tell which path it took.
// They are tried in private, and the Monitor hears only of the one that counts.

#include <functional>
#include <optional>
#include <utility>

#include "matcheck/runtime/monitor.h"
// In a header-only build these two must come after it.
#include "matcheck/runtime/detail/monitor_access.h"
#include "matcheck/runtime/detail/monitor_state.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// One way in which the output may have come about.
struct Reading {
  Operation operation;
  TensorView output;
  /// Added to the Monitor's.
  Arithmetic arithmetic = {};
  /// In place of the Monitor's.
  std::optional<Bound> bound = std::nullopt;
  std::optional<int> groups = std::nullopt;
};

/// Requires a layer of this Monitor that no other thread is checking.
class TakenCall {
 public:
  /// The time until `conclude` counts against the budget of `payer`, and so do `unseen_seconds`.
  TakenCall(Monitor& monitor, Layer layer, Layer payer, Context& context, double unseen_seconds = 0)
      : monitor_(monitor),
        state_(const_cast<MonitorState&>(*layer.detail_state->monitor)),
        layer_(*layer.detail_state),
        payer_(*payer.detail_state),
        context_(context),
        turn_(layer_.turns.load(std::memory_order_relaxed)),
        unseen_seconds_(unseen_seconds),
        start_(state_.now()) {}

  /// Requires a layer with weights.
  [[nodiscard]] const PreparedWeights& weights() const noexcept {
    return layer_.probes[layer_.probes.size() > 1 ? turn_ % layer_.probes.size() : 0];
  }

  /// The layer's, with this turn's rows.
  [[nodiscard]] VerifyOptions options() const noexcept {
    VerifyOptions own = layer_.options;
    if (own.row_share < 1) own.seed += turn_;
    return own;
  }

  Report attempt(const Reading& reading) const noexcept {
    return verify(reading.operation, reading.output, adapted(options(), reading), context_);
  }

  /// The same for a product with the layer's weights.
  Report attempt(const TensorView& input, const TensorView& output,
                 const Arithmetic& arithmetic) const noexcept {
    return MonitorAccess::verify_product(input, weights(), output, adapted(options(), arithmetic),
                                         context_);
  }

  /// Concludes the call if it does.
  bool passes_at_first_look(const SingleRow& row, const Arithmetic& arithmetic,
                            double multiply_adds) {
    const std::optional<double> margin =
        MonitorAccess::first_look(row, adapted(layer_.options, arithmetic), context_);
    if (!margin) return false;
    layer_.count_checked(*margin);
    end_turn(multiply_adds);
    return true;
  }

  /// Counts an attempt, and tells nobody.
  void conclude(const Report& pass, double multiply_adds) {
    state_.count(layer_, pass);
    if (pass.checked_share < 1) layer_.unchecked += unchecked_part(pass.checked_share);
    end_turn(multiply_adds);
  }

  /// Repeats one that did not pass through the Monitor, for its callbacks, evidence and triage.
  Inspection conclude(const Reading& reading, const std::function<void()>& rerun = {}) {
    state_.charge(payer_, start_, unseen_seconds_);
    const VerifyOptions usual = std::exchange(layer_.options, adapted(layer_.options, reading));
    Inspection inspection =
        MonitorAccess::check_taken(monitor_, Layer{&layer_}, reading.operation, reading.output,
                                   std::nullopt, /*uses_layer_weights=*/false, context_, rerun);
    layer_.options = usual;
    return inspection;
  }

 private:
  void end_turn(double multiply_adds) {
    layer_.turns.store(turn_ + 1, std::memory_order_relaxed);
    layer_.sampled_work.fetch_add(multiply_adds, std::memory_order_relaxed);
    state_.charge(payer_, start_, unseen_seconds_);
  }

  static VerifyOptions adapted(VerifyOptions options, const Arithmetic& added) noexcept {
    options.arithmetic = options.arithmetic ? *options.arithmetic + added : added;
    return options;
  }

  static VerifyOptions adapted(VerifyOptions options, const Reading& reading) noexcept {
    options.bound = reading.bound.value_or(options.bound);
    if (reading.groups) options.groups = reading.groups;
    return adapted(options, reading.arithmetic);
  }

  Monitor& monitor_;
  MonitorState& state_;
  LayerState& layer_;
  LayerState& payer_;
  Context& context_;
  std::uint64_t turn_;
  double unseen_seconds_;
  double start_;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
