// matcheck._core, which only the package itself calls. _core.pyi lists the same names.

#include <atomic>
#include <cstdint>
#include <string_view>

#include "matcheck/backend/ascend.h"
#include "matcheck/backend/cuda.h"
#include "python/bindings/assertions.h"
#include "python/bindings/attention.h"
#include "python/bindings/convolution.h"
#include "python/bindings/evidence.h"
#include "python/bindings/faults.h"
#include "python/bindings/interrupt.h"
#include "python/bindings/keywords.h"
#include "python/bindings/operands.h"
#include "python/bindings/quantized.h"
#include "python/bindings/records.h"
#include "python/bindings/shortcuts.h"
#include "python/bindings/sweep.h"
#include "python/bindings/watcher.h"

namespace matcheck::python {
namespace {

Context context_on(std::string_view device, [[maybe_unused]] int index, std::uintptr_t stream) {
  const auto kind = named<DeviceKind>("the device", device);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  [[maybe_unused]] void* const handle = reinterpret_cast<void*>(stream);
  if (kind == DeviceKind::kCpu) return {};
#ifdef MATCHECK_HAS_CUDA
  if (kind == DeviceKind::kCuda) {
    return value_of(cuda_context({.device = index, .stream = static_cast<CUstream_st*>(handle)}));
  }
#endif
#ifdef MATCHECK_HAS_ASCEND
  if (kind == DeviceKind::kAscend) {
    Context context = value_of(ascend_context({.stream = handle}));
    const int current = detail::ContextAccess::accelerator(context)->device().index;
    if (current == index) return context;
    throw nb::value_error(("the thread's device is ascend:" + std::to_string(current) +
                           "; expected the tensor's, ascend:" + std::to_string(index))
                              .c_str());
  }
#endif
  throw std::runtime_error(
      "matcheck was built without its " + std::string(device) +
      " backend; reinstall it where the toolkit is found, or pass CPU tensors");
}

void bind_operands(nb::module_& module) {
  nb::class_<Context>(module, "Context").def_prop_ro("judged_elements", [](const Context& context) {
    return detail::ContextAccess::progress(context).read();
  });
  module.def("make_context", [](std::string_view device, int index, std::uintptr_t stream) {
    Context context = context_on(device, index, stream);
    detail::ContextAccess::progress(context).interrupt_when(Interrupt::poll);
    return context;
  });

  nb::class_<View>(module, "View")
      .def_prop_ro("address",
                   [](const View& x) { return reinterpret_cast<std::uintptr_t>(x.tensor.data); })
      .def_prop_ro("device", [](const View& x) { return device_of(x.tensor); });
  module.def("view_address", view_address);
  module.def("view_dlpack", view_dlpack, "array"_a.noconvert());

  nb::class_<Prepared>(module, "Prepared")
      .def_prop_ro("size_bytes", [](const Prepared& x) { return x.weights.size_bytes(); })
      .def("without_source", [](const Prepared& x) {
        Prepared copy = {x.weights, nb::none()};
        copy.weights.detach();
        return copy;
      });
  nb::class_<Expectation>(module, "Expectation")
      .def_prop_ro("size_bytes", [](const Expectation& x) { return x.size_bytes(); });
  module.attr("OPERATIONS") =
      tuple_of(library_names<OperationKind::kLinear>(), [](std::string_view name) { return name; });
  const nb::class_<Product> product(module, "Product");
  module.def("make_product", make_product, "kind"_a, "a"_a, "b"_a, "bias"_a.none(), "alpha"_a,
             "beta"_a);
  module.def("make_grouped_mm", [](nb::handle a, nb::handle b, nb::handle offsets) {
    return Product{grouped_mm(operand_of(a), operand_of(b), *tensor_of(offsets)),
                   nb::make_tuple(a, b, offsets)};
  });
  module.def("make_scaled", [](const Product& x, nb::handle factors) {
    return Product{scaled(x.operation, *tensor_of(factors)), nb::make_tuple(x.owners, factors)};
  });
  module.def("make_activated", [](const Product& x, std::string_view name) {
    return Product{activated(x.operation, named<Activation>("the activation", name)), x.owners};
  });
  bind_quantized(module);
  bind_attention(module);
  bind_convolution(module);

  module.def("output_shape", [](const Product& x, std::string_view rules) {
    return to_python(value_of(output_shape(x.operation, named<ArgRules>("rules", rules))));
  });
  module.def("check_args", [](const Product& x, const View& output, std::string_view rules) {
    raise_unless_ok(check_args(x.operation, output.tensor, named<ArgRules>("rules", rules)));
  });
  module.def("check_args", [](const Product& x, const Quantized& output, std::string_view rules) {
    if (named<ArgRules>("rules", rules) == ArgRules::kExecuTorch)
      throw nb::value_error("the output is quantised; expected PyTorch's rules for it");
    raise_unless_ok(check_args(x.operation, output.view));
  });
}

template <class Output>
auto verify_and_diagnose(const Operation& operation, const Output& output, const nb::dict& given,
                         Context& context) {
  VerifyOptions options;
  bool diagnoses = false;
  Keywords(given).read_verify(options).read("diagnose", diagnoses).refuse_others();
  const Report report = without_gil([&] { return verify(operation, output, options, context); });
  if (!diagnoses || report.verdict != Verdict::kFail) return to_python(report);
  const Diagnosis diagnosis =
      without_gil([&] { return diagnose(report, operation, output, context); });
  // Only attention and plain real products have one.
  if (diagnosis.status.code() == StatusCode::kUnsupported) return to_python(report);
  return to_python(report, diagnosis);
}

void bind_verification(nb::module_& module) {
  module.def("verify",
             [](const Product& x, const View& output, const nb::dict& given, Context& context) {
               return verify_and_diagnose(x.operation, output.tensor, given, context);
             });
  module.def("verify", [](const Product& x, const Quantized& output, const nb::dict& given,
                          Context& context) {
    return verify_and_diagnose(x.operation, output.view, given, context);
  });
  module.def("verify_expectation", [](const Expectation& x, const View& output,
                                      const nb::dict& given, Context& context) {
    VerifyOptions options;
    Keywords(given).read_verify(options).refuse_others();
    return to_python(without_gil([&] { return verify(x, output.tensor, options, context); }));
  });
  module.def("expect", [](const Product& x, const nb::dict& given, Context& context) {
    ExpectOptions options;
    Keywords(given).read_probe(options).refuse_others();
    return value_of(without_gil([&] { return expect(x.operation, options, context); }));
  });
  module.def(
      "prepare",
      [](nb::handle weights, bool is_linear, const View* bias, const nb::dict& given,
         Context& context) {
        const Operand operand = operand_of(weights);
        const PrepareOptions options = prepare_options(tensor_of(bias), given);
        return Prepared{value_of(without_gil([&] {
                          return is_linear ? prepare_linear(operand, options, context)
                                           : prepare_mm(operand, options, context);
                        })),
                        nb::borrow(weights)};
      },
      "weights"_a, "is_linear"_a, "bias"_a.none(), "options"_a, "context"_a);
  module.def("torch_npu_checksum", [](const View& a, const View& b, const View& c,
                                      const nb::callable& rerun, Context& context) {
    nb::object second;
    const auto run = [&] {
      const nb::gil_scoped_acquire held;
      second = rerun();
      return nb::cast<const View&>(second).tensor;
    };
    return to_python(without_gil([&] {
      return detail::torch_npu_checksum_of_runs(a.tensor, b.tensor, c.tensor, run, context);
    }));
  });
}

void bind_comparison(nb::module_& module) {
  module.def("compare", [](const View& output, const View& reference, const nb::dict& given,
                           Context& context) {
    const CompareOptions options = compare_options(given);
    return to_python(
        without_gil([&] { return compare(output.tensor, reference.tensor, options, context); }));
  });
  module.def("relative_l2", [](const View& output, const View& reference, Context& context) {
    return value_of(
        without_gil([&] { return relative_l2(output.tensor, reference.tensor, context); }));
  });
  module.def("asum", [](const View& x, Context& context) {
    return value_of(without_gil([&] { return asum(x.tensor, context); }));
  });
  module.def("asum_strided",
             [](std::int64_t n, const View& x, std::int64_t incx, Context& context) {
               return value_of(without_gil([&] { return asum(n, x.tensor, incx, context); }));
             });
  module.def("rounding_error", [](const View& x, std::string_view narrow) {
    const auto dtype = named<DType>("the narrow dtype", narrow);
    detail::Progress progress;
    progress.interrupt_when(Interrupt::poll);
    return value_of(without_gil(
        [&] { return detail::measure_rounding("rounding_error", x.tensor, dtype, progress); }));
  });
  module.def("query_precision_bound",
             [](double err, double factor, double floor, double cap, double slack) {
               return value_of(query_precision_bound(err, factor, floor, cap, slack));
             });
}

template <class AnyReport>
Pending<AnyReport> queued(Pending<AnyReport> pending) {
  raise_unless_ok(pending.status());
  return pending;
}

template <class AnyReport>
nb::class_<Pending<AnyReport>> bind_pending(nb::module_& module, const char* name) {
  return nb::class_<Pending<AnyReport>>(module, name).def("collect", [](Pending<AnyReport>& self) {
    return to_python(without_gil([&] { return collect(self); }));
  });
}

void bind_queued_checks(nb::module_& module) {
  bind_pending<Report>(module, "PendingReport")
      .def("collect_with",
           [](Pending<Report>& self, const Product& x, const View& output, Context& context) {
             return to_python(
                 without_gil([&] { return collect(self, x.operation, output.tensor, context); }));
           });
  module.def("enqueue_verify",
             [](const Product& x, const View& output, const nb::dict& given, Context& context) {
               VerifyOptions options;
               Keywords(given).read_verify(options).refuse_others();
               return queued(without_gil(
                   [&] { return enqueue_verify(x.operation, output.tensor, options, context); }));
             });
  bind_pending<CompareReport>(module, "PendingComparison")
      .def("collect_with", [](Pending<CompareReport>& self, const View& output,
                              const View& reference, Context& context) {
        return to_python(
            without_gil([&] { return collect(self, output.tensor, reference.tensor, context); }));
      });
  module.def("enqueue_compare", [](const View& output, const View& reference, const nb::dict& given,
                                   Context& context) {
    const CompareOptions options = compare_options(given);
    return queued(without_gil(
        [&] { return enqueue_compare(output.tensor, reference.tensor, options, context); }));
  });
}

}  // namespace
}  // namespace matcheck::python

NB_MODULE(_core, module) {
  // A daemon thread's contexts outlive the interpreter, which is no leak.
  nanobind::set_leak_warnings(false);
  matcheck::python::Interrupt::find_main_thread();
  matcheck::python::bind_operands(module);
  matcheck::python::bind_verification(module);
  matcheck::python::bind_evidence(module);
  matcheck::python::bind_comparison(module);
  matcheck::python::bind_queued_checks(module);
  matcheck::python::bind_assertions(module);
  matcheck::python::bind_faults(module);
  matcheck::python::bind_sweep(module);
  matcheck::python::bind_watcher(module);
  matcheck::python::bind_shortcuts(module);
}
