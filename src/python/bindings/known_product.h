#pragma once

// Runs and checks a product with known weights without Python. Decoding has hundreds for each
// token, and the weights have just emptied the caches, so Python would cost more than the check.
// Whatever is unusual about a call sends it the general way. All of it requires the GIL.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "python/bindings/torch_tensors.h"
#include "python/bindings/watcher.h"

namespace matcheck::python {

using Positionals = std::span<PyObject* const>;

/// c10's own functions for the thread's dispatch keys, and the keys that matter here.
struct ThreadKeys {
  using Key = std::uint16_t;

  // NOLINTBEGIN(performance-no-int-to-ptr)
  ThreadKeys(const std::array<std::uintptr_t, 3>& functions, const std::array<Key, 3>& keys)
      : set_included(reinterpret_cast<void (*)(Key, bool)>(functions[0])),
        is_included(reinterpret_cast<bool (*)(Key)>(functions[1])),
        is_excluded(reinterpret_cast<bool (*)(Key)>(functions[2])),
        ours(keys[0]),
        python(keys[1]),
        autocast(keys[2]) {}
  // NOLINTEND(performance-no-int-to-ptr)

  /// Whether products are intercepted, and no mode or autocast would change them.
  [[nodiscard]] bool are_ours_alone() const {
    return is_included(ours) && !is_included(python) && is_excluded(autocast);
  }

  void (*set_included)(Key, bool);
  bool (*is_included)(Key);
  bool (*is_excluded)(Key);
  Key ours, python, autocast;
};

/// linear, mm, addmm, or the attention that follows one.
struct KnownProduct {
  /// Null unless exactly one watch is running, which keeps it alive.
  static nb::handle& sole_watcher() {
    static nb::handle watcher;
    return watcher;
  }
  static std::int64_t& calls_in_this_thread() {
    thread_local std::int64_t calls = 0;
    return calls;
  }

  /// `call()` makes the call, and returns as Python's C API does. Null if it ran nothing.
  template <class Call>
  [[nodiscard]] nb::object run_if_known(Positionals args, const Call& call) const {
    const nb::object keeper = nb::borrow(sole_watcher());
    if (!keeper.is_valid() || is_grad_enabled().is(Py_True)) return {};
    const auto run = [&] {
      keys.set_included(keys.ours, false);
      PyObject* const result = call();
      keys.set_included(keys.ours, true);
      return owned(result);
    };
    Watcher& watcher = *nb::inst_ptr<Watcher>(keeper);
    return kind == OperationKind::kAttention ? pass_over_attention(watcher, args, run)
                                             : run_and_check(watcher, args, run);
  }

  OperationKind kind;
  nb::object is_grad_enabled;
  nb::object read_precision;
  const DlpackExchange* tensors;
  ThreadKeys keys;

 private:
  template <class Run>
  nb::object run_and_check(Watcher& watcher, Positionals args, const Run& run) const {
    const std::size_t first = kind == OperationKind::kAddmm ? 1 : 0;
    if (args.size() < first + 2 || args.size() > 3) return {};
    const std::optional<TensorView> weights = tensors->view_of(args[first + 1]);
    const std::optional<TensorView> input = tensors->view_of(args[first]);
    if (!weights || !input) return {};
    std::shared_ptr<KnownWeights> known = watcher.find_known(weights->data, kind);
    if (!known || !is_current(*known, *weights)) return {};
    std::optional<TensorView> bias;
    if (args.size() > 2 && args[2] != Py_None) {
      bias = tensors->view_of(args[first == 1 ? 0 : 2]);
      // One of the output's shape could be the output.
      if (!bias || bias->shape.rank() != 1) return {};
    }
    nb::object result = run();
    ++calls_in_this_thread();
    watcher.check_known(
        {std::move(known), *input, tensors->view_of(result).value_or(TensorView()), bias});
    return result;
  }

  template <class Run>
  nb::object pass_over_attention(Watcher& watcher, Positionals args, const Run& run) const {
    const Layer layer = watcher.single_queries.waiting_layer();
    // Dropout would be a further argument.
    if (layer.detail_state == nullptr || args.size() != 3) return {};
    const Shape query = tensors->view_of(args[0]).value_or(TensorView()).shape;
    const Shape value = tensors->view_of(args[2]).value_or(TensorView()).shape;
    if (query.rank() != 4 || value.rank() != 4 || !SingleQueries::is_decoding(query[2])) return {};
    nb::object result = run();
    const auto work =
        static_cast<double>(query[0] * query[1] * query[2] * value[2] * (query[3] + value[3]));
    watcher.takes(layer, work, watcher.single_queries.take_turn(layer));
    watcher.attention_work += work;
    return result;
  }

  [[nodiscard]] bool is_current(const KnownWeights& known, const TensorView& now) const {
    const TensorView& before = known.weights.tensor;
    return now.dtype == before.dtype && now.shape == before.shape &&
           now.strides == before.strides && known.is_unchanged() &&
           (known.precision.is_none() || read_precision().equal(known.precision));
  }
};

}  // namespace matcheck::python
