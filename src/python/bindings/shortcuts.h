#pragma once

// Ways to run and check products with known weights that need no Python. Decoding has hundreds
// for each token, and the weights have just emptied the caches, so Python would cost more than the
// check. Whatever is unusual about a call sends it the general way. All of it requires the GIL.

#include <nanobind/stl/array.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "python/bindings/torch_tensors.h"
#include "python/bindings/watcher.h"

namespace matcheck::python {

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

  [[nodiscard]] bool has_mode_or_autocast() const {
    return is_included(python) || !is_excluded(autocast);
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

  /// Null if it ran nothing.
  [[nodiscard]] nb::object run_if_known(nb::handle args, nb::handle kwargs) const {
    const nb::object keeper = nb::borrow(sole_watcher());
    if (!keeper.is_valid() || is_grad_enabled().is(Py_True)) return {};
    auto& watcher = nb::cast<Watcher&>(keeper);
    if (kind == OperationKind::kAttention) return pass_over_attention(watcher, args, kwargs);
    const int first = kind == OperationKind::kAddmm ? 1 : 0;
    const std::optional<TensorView> weights = argument(args, first + 1);
    const std::optional<TensorView> input = argument(args, first);
    if (!weights || !input) return {};
    const std::shared_ptr<KnownWeights> known = watcher.find_known(weights->data, kind);
    if (!known || !is_current(*known, *weights)) return {};
    std::optional<TensorView> bias;
    if (PyTuple_GET_SIZE(args.ptr()) > 2) {
      bias = argument(args, first == 1 ? 0 : 2);
      // One of the output's shape could be the output.
      if (!bias || bias->shape.rank() != 1) return {};
    }
    nb::object result = run(args, kwargs);
    ++calls_in_this_thread();
    watcher.check_known({known, *input, tensors->view_of(result).value_or(TensorView()), bias});
    return result;
  }

  OperationKind kind;
  nb::object function;
  nb::object is_grad_enabled;
  nb::object read_precision;
  const DlpackExchange* tensors;
  ThreadKeys keys;

 private:
  [[nodiscard]] std::optional<TensorView> argument(nb::handle args, int index) const {
    return tensors->view_of(PyTuple_GET_ITEM(args.ptr(), index));
  }

  nb::object pass_over_attention(Watcher& watcher, nb::handle args, nb::handle kwargs) const {
    const Layer layer = watcher.single_queries.waiting_layer();
    // Further arguments come with dropout or a causal mask, which one query does not have.
    if (layer.detail_state == nullptr || PyTuple_GET_SIZE(args.ptr()) != 3) return {};
    const Shape query = argument(args, 0).value_or(TensorView()).shape;
    const Shape value = argument(args, 2).value_or(TensorView()).shape;
    if (query.rank() != 4 || value.rank() != 4 || query[2] != 1) return {};
    nb::object result = run(args, kwargs);
    const auto work = static_cast<double>(query[0] * query[1] * value[2] * (query[3] + value[3]));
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

  [[nodiscard]] nb::object run(nb::handle args, nb::handle kwargs) const {
    keys.set_included(keys.ours, false);
    PyObject* const result = PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr());
    keys.set_included(keys.ours, true);
    return owned(result);
  }
};

/// The dispatcher's kernel for one of those operators.
struct KernelShortcut {
  nb::object operator()(nb::handle keys, const nb::args& args, const nb::kwargs& kwargs) const {
    const auto raw = nb::cast<std::uint64_t>(call_method(keys, torch_names().raw_repr));
    if (kwargs.size() <= most_keywords && std::ranges::count(plain_keys, raw) > 0) {
      if (nb::object result = product.run_if_known(args, kwargs); result.is_valid()) return result;
    }
    return general_kernel(keys, *args, **kwargs);
  }

  KnownProduct product;
  /// Those that change nothing here: `out`, or attention's mask and scale.
  std::size_t most_keywords;
  nb::object general_kernel;
  /// The sets of dispatch keys that mean dense CPU tensors, with no mode or autocast.
  std::vector<std::uint64_t> plain_keys = {};
};

/// Stands in for the call of an nn.Linear, which spares the way from the dispatcher to Python too.
struct LinearShortcut {
  nb::object operator()(nb::handle module, const nb::args& args, const nb::kwargs& kwargs) const {
    if (!StepSampler::skips_step() && args.size() == 1 && PyDict_GET_SIZE(kwargs.ptr()) == 0) {
      const nb::object operands = plain_operands(module, args[0]);
      nb::object result = operands.is_valid() ? product.run_if_known(operands, {}) : nb::object();
      if (result.is_valid()) return result;
    }
    return attribute(module, torch_names().call_impl)(*args, **kwargs);
  }

  KnownProduct product;
  nb::object tensor_class;
  nb::object parameter_class;
  nb::object stock_forward;
  nb::object functional;
  nb::object has_function_mode;
  std::vector<nb::dict> global_hooks;

 private:
  /// Null unless the module's call would do nothing but `linear` of these.
  [[nodiscard]] nb::object plain_operands(nb::handle module, nb::handle input) const {
    const TorchNames& names = torch_names();
    const nb::object fields = owned(PyObject_GenericGetDict(module.ptr(), nullptr));
    const auto field = [&](PyObject* name) { return PyDict_GetItem(fields.ptr(), name); };
    const auto has_hooks = [&](PyObject* name) { return PyDict_GET_SIZE(field(name)) > 0; };
    const bool is_plain =
        input.type().is(tensor_class) && std::ranges::none_of(names.hooks, has_hooks) &&
        std::ranges::none_of(global_hooks, [](const nb::dict& x) { return nb::len(x) > 0; }) &&
        field(names.forward) == nullptr &&
        attribute(module.type(), names.forward).is(stock_forward) &&
        attribute(functional, names.linear).is(product.function) &&
        !product.keys.has_mode_or_autocast() && has_function_mode().is(Py_False) &&
        call_method(input, names.is_neg).is(Py_False);
    // A parametrised or pruned tensor is not among the parameters.
    const nb::handle weight = PyDict_GetItem(field(names.parameters), names.weight);
    const nb::handle bias = PyDict_GetItem(field(names.parameters), names.bias);
    if (!is_plain || !weight || !bias || !weight.type().is(parameter_class)) return {};
    if (bias.is_none()) return nb::make_tuple(input, weight);
    return bias.type().is(parameter_class) ? nb::make_tuple(input, weight, bias) : nb::object();
  }
};

inline void bind_shortcuts(nb::module_& module) {
  const nb::class_<KnownProduct> product_class(module, "KnownProduct");
  module.def("make_known_product", [](std::string_view kind, const nb::tuple& functions,
                                      const nb::capsule& exchange,
                                      const std::array<std::uintptr_t, 3>& key_functions,
                                      const std::array<ThreadKeys::Key, 3>& keys) {
    return KnownProduct{named<OperationKind>("the operation", kind),
                        functions[0],
                        functions[1],
                        functions[2],
                        static_cast<const DlpackExchange*>(exchange.data("dlpack_exchange_api")),
                        ThreadKeys(key_functions, keys)};
  });
  nb::class_<KernelShortcut>(module, "KernelShortcut")
      .def(nb::init<KnownProduct, std::size_t, nb::object>())
      .def("__call__", &KernelShortcut::operator())
      .def("add_plain_keys", [](KernelShortcut& self, std::uint64_t keys) {
        if (std::ranges::count(self.plain_keys, keys) == 0) self.plain_keys.push_back(keys);
      });
  module.def("make_linear_shortcut", [](const KnownProduct& product, const nb::tuple& stock,
                                        std::vector<nb::dict> global_hooks) {
    const LinearShortcut shortcut = {
        product, stock[0], stock[1], stock[2], stock[3], stock[4], std::move(global_hooks)};
    return nb::cpp_function(shortcut, nb::is_method());
  });
  module.def(
      "set_sole_watcher",
      [](nb::handle watcher) {
        KnownProduct::sole_watcher() = watcher.is_none() ? nb::handle() : watcher;
      },
      "watcher"_a.none());
  module.def("shortcuts_taken", [] { return KnownProduct::calls_in_this_thread(); });
}

}  // namespace matcheck::python
