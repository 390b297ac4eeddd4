#pragma once

// The places where a call can meet a KnownProduct. The sooner it does, the less it costs: the way
// from PyTorch's dispatcher back to Python alone takes 3% of a decoded token. Those that run for
// every layer use Python's C API directly, which spares them a tuple and a dict.

#include <nanobind/stl/array.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <utility>
#include <vector>

#include "python/bindings/known_product.h"

namespace matcheck::python {

/// The dispatcher's kernel for one of those operators.
struct KernelShortcut {
  nb::object operator()(nb::handle keys, const nb::args& args, const nb::kwargs& kwargs) const {
    const auto raw = nb::cast<std::uint64_t>(call_method(keys, torch_names().raw_repr));
    if (kwargs.size() <= most_keywords && std::ranges::count(plain_keys, raw) > 0) {
      nb::object result = product.run_if_known(
          {PySequence_Fast_ITEMS(args.ptr()), args.size()},
          [&] { return PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr()); });
      if (result.is_valid()) return result;
    }
    return general_kernel(keys, *args, **kwargs);
  }

  KnownProduct product;
  nb::object function;
  /// Those that change nothing here: `out`, or attention's mask and scale.
  std::size_t most_keywords;
  nb::object general_kernel;
  /// The sets of dispatch keys that mean dense CPU tensors, with no mode or autocast.
  std::vector<std::uint64_t> plain_keys = {};
};

/// The result of `shortcut()` as Python's C API has it, or if that is null that of `otherwise()`.
template <class Shortcut, class Otherwise>
PyObject* result_of_either(const Shortcut& shortcut, const Otherwise& otherwise) {
  try {
    if (nb::object result = shortcut(); result.is_valid()) return result.release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
  return otherwise();
}

/// Diverts the calls of one of PyTorch's built-in functions. The function stays the same object,
/// since torch.compile and tensor subclasses know it by its identity.
class FunctionShortcut {
 public:
  /// It lasts for good, since a thread may be inside it when the last watch ends.
  static FunctionShortcut& add(KnownProduct product, nb::handle function, nb::handle tensor_class,
                               nb::handle parameter_class, nb::handle has_function_mode) {
    if (!PyCFunction_CheckExact(function.ptr())) throw nb::type_error("expected a built-in");
    auto* const builtin = reinterpret_cast<PyCFunctionObject*>(function.ptr());
    return all().emplace_back(FunctionShortcut{
        std::move(product), function.inc_ref().ptr(),
        owned(PyCFunction_NewEx(builtin->m_ml, builtin->m_self, builtin->m_module)),
        nb::borrow(tensor_class), nb::borrow(parameter_class), nb::borrow(has_function_mode)});
  }

  void divert(bool is_on) const {
    entry_of(function) = is_on ? &enter : entry_of(undiverted.ptr());
  }

  /// Null if it ran nothing.
  [[nodiscard]] nb::object run_if_known(Positionals args, PyObject* keywords) const {
    if (!product.keys.are_ours_alone() || !has_harmless_keywords(args, keywords) ||
        !std::ranges::all_of(args, [&](PyObject* x) { return is_plain(x); }) ||
        !has_function_mode().is(Py_False)) {
      return {};
    }
    return product.run_if_known(args, [&] {
      return PyObject_Vectorcall(undiverted.ptr(), args.data(), args.size(), keywords);
    });
  }

  KnownProduct product;
  PyObject* function;
  /// A twin of the function.
  nb::object undiverted;
  nb::object tensor_class;
  nb::object parameter_class;
  nb::object has_function_mode;

 private:
  static std::deque<FunctionShortcut>& all() {
    static auto* const shortcuts = new std::deque<FunctionShortcut>;
    return *shortcuts;
  }
  static vectorcallfunc& entry_of(PyObject* builtin) {
    return reinterpret_cast<PyCFunctionObject*>(builtin)->vectorcall;
  }

  static PyObject* enter(PyObject* called, PyObject* const* args, std::size_t count,
                         PyObject* keywords) {
    const FunctionShortcut& self = *std::ranges::find(all(), called, &FunctionShortcut::function);
    const Positionals positionals(args, static_cast<std::size_t>(PyVectorcall_NARGS(count)));
    return result_of_either(
        [&] { return self.run_if_known(positionals, keywords); },
        [&] { return PyObject_Vectorcall(self.undiverted.ptr(), args, count, keywords); });
  }

  /// DLPack does not show a negation that is still to be done.
  [[nodiscard]] bool is_plain(nb::handle x) const {
    return x.is_none() || x.type().is(parameter_class) ||
           (x.type().is(tensor_class) && (product.kind == OperationKind::kAttention ||
                                          call_method(x, torch_names().is_neg).is(Py_False)));
  }

  /// Attention that is passed over needs only its shapes. With dropout it is not fused.
  [[nodiscard]] bool has_harmless_keywords(Positionals args, PyObject* keywords) const {
    if (keywords == nullptr) return true;
    if (product.kind != OperationKind::kAttention) return false;
    PyObject* const* value = args.data() + args.size();
    for (const nb::handle name : nb::borrow<nb::tuple>(keywords)) {
      const bool is_dropout = PyUnicode_CompareWithASCIIString(name.ptr(), "dropout_p") == 0;
      if (is_dropout && (!PyFloat_CheckExact(*value) || PyFloat_AS_DOUBLE(*value) != 0))
        return false;
      ++value;
    }
    return true;
  }
};

/// A descriptor for nn.Linear's `_compiled_call_impl`, which spares the module's own Python too.
struct LinearShortcut {
  /// None makes the module call itself as usual.
  static PyObject* get(PyObject* self, PyObject* module, PyObject* /*type*/) {
    if (module == nullptr || StepSampler::skips_step()) return Py_NewRef(Py_None);
    return PyMethod_New(nb::inst_ptr<LinearShortcut>(self)->method.ptr(), module);
  }

  static PyObject* call(PyObject* self, PyObject* const* args, Py_ssize_t count,
                        PyObject* keywords) {
    return result_of_either(
        [&] {
          if (count != 2 || keywords != nullptr) return nb::object();
          return nb::inst_ptr<LinearShortcut>(self)->run_if_known(args[0], args[1]);
        },
        [&] {
          return PyObject_VectorcallMethod(torch_names().call_impl, args,
                                           static_cast<std::size_t>(count), keywords);
        });
  }

  const FunctionShortcut* linear;
  nb::object stock_forward;
  nb::object functional;
  std::vector<nb::dict> global_hooks;
  /// `call`. It holds this object, so one is made for good.
  nb::object method = {};

 private:
  /// Null unless the module's call would do nothing but a known `linear`.
  [[nodiscard]] nb::object run_if_known(nb::handle module, nb::handle input) const {
    const TorchNames& names = torch_names();
    const nb::object fields = owned(PyObject_GenericGetDict(module.ptr(), nullptr));
    const auto field = [&](PyObject* name) { return PyDict_GetItem(fields.ptr(), name); };
    const auto has_hooks = [&](PyObject* name) { return PyDict_GET_SIZE(field(name)) > 0; };
    const bool is_plain =
        std::ranges::none_of(names.hooks, has_hooks) &&
        std::ranges::none_of(global_hooks, [](const nb::dict& x) { return nb::len(x) > 0; }) &&
        field(names.forward) == nullptr &&
        attribute(module.type(), names.forward).is(stock_forward) &&
        attribute(functional, names.linear).is(linear->function);
    // A parametrised or pruned tensor is not among the parameters.
    PyObject* const parameters = field(names.parameters);
    const nb::object weight = nb::borrow(PyDict_GetItem(parameters, names.weight));
    const nb::object bias = nb::borrow(PyDict_GetItem(parameters, names.bias));
    if (!is_plain || !weight.is_valid() || !bias.is_valid()) return {};
    return linear->run_if_known(std::array{input.ptr(), weight.ptr(), bias.ptr()}, nullptr);
  }
};

inline void bind_shortcuts(nb::module_& module) {
  const nb::class_<KnownProduct> product_class(module, "KnownProduct");
  module.def("make_known_product", [](std::string_view kind, const nb::tuple& readers,
                                      const nb::capsule& exchange,
                                      const std::array<std::uintptr_t, 3>& key_functions,
                                      const std::array<ThreadKeys::Key, 3>& keys) {
    return KnownProduct{named<OperationKind>("the operation", kind), readers[0], readers[1],
                        static_cast<const DlpackExchange*>(exchange.data("dlpack_exchange_api")),
                        ThreadKeys(key_functions, keys)};
  });
  nb::class_<KernelShortcut>(module, "KernelShortcut")
      .def(nb::init<KnownProduct, nb::object, std::size_t, nb::object>())
      .def("__call__", &KernelShortcut::operator())
      .def("add_plain_keys", [](KernelShortcut& self, std::uint64_t keys) {
        if (std::ranges::count(self.plain_keys, keys) == 0) self.plain_keys.push_back(keys);
      });
  nb::class_<FunctionShortcut>(module, "FunctionShortcut").def("divert", &FunctionShortcut::divert);
  module.def("make_function_shortcut", &FunctionShortcut::add, nb::rv_policy::reference);

  static std::array<PyType_Slot, 2> slots = {
      {{Py_tp_descr_get, reinterpret_cast<void*>(&LinearShortcut::get)}, {0, nullptr}}};
  const nb::class_<LinearShortcut> linear_class(module, "LinearShortcut",
                                                nb::type_slots(slots.data()));
  module.def("make_linear_shortcut", [](const FunctionShortcut& linear, nb::object stock_forward,
                                        nb::object functional, std::vector<nb::dict> hooks) {
    static PyMethodDef definition = {
        "call", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(&LinearShortcut::call)),
        METH_FASTCALL | METH_KEYWORDS, nullptr};
    nb::object shortcut = nb::cast(
        LinearShortcut{&linear, std::move(stock_forward), std::move(functional), std::move(hooks)});
    nb::inst_ptr<LinearShortcut>(shortcut)->method =
        owned(PyCFunction_New(&definition, shortcut.ptr()));
    return shortcut;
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
