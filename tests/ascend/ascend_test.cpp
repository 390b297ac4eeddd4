// What only a stand-in can show: failures at every call, leaks, waits, modes and bytes moved.

#include <aclnn/aclnn_base.h>

#include <cstdlib>
#include <map>
#include <set>
#include <thread>

#include "ascend/fixture.h"
#include "conformance/failing_calls.h"

namespace matcheck::test {
namespace {

class Ascend : public OnStandIn {
 protected:
  /// A screen makes thousands of calls, nearly all from two places. So of a function that queues
  /// an operator or switches the thread this takes the first and the last call, and of others each.
  template <class Body>
  static std::set<std::int64_t> calls_to_fail(const Body& body) {
    std::vector<std::string_view> functions;
    panel().trace = &functions;
    body();
    panel().trace = nullptr;
    std::set<std::int64_t> calls;
    std::map<std::string_view, std::int64_t> last;
    for (std::int64_t index = 0; const std::string_view function : functions) {
      const bool is_first = last.insert_or_assign(function, index).second;
      const bool is_routine = !(function.starts_with("aclrt") || function.starts_with("aclmdl")) ||
                              function == "aclrtGetCurrentContext" ||
                              function.ends_with("ExchangeMode");
      if (is_first || !is_routine) calls.insert(index);
      ++index;
    }
    for (const auto& [function, index] : last) calls.insert(index);
    return calls;
  }

  /// Runs `call(context)`, which returns a verdict and a status, again and again, each time with
  /// one of its calls to CANN failing.
  template <class Call>
  void fail_each_call(Verdict verdict, const Call& call) {
    const std::shared_ptr<void> stream = new_stream();
    const std::int64_t live = panel().live_objects;
    const auto with_new_context = [&] {
      Result<Context> context = ascend_context({.stream = stream.get()});
      return context ? call(*context) : std::pair(Verdict::kError, context.status());
    };
    int errors = 0;
    for (const std::int64_t index :
         calls_to_fail([&] { EXPECT_EQ(with_new_context().first, verdict); })) {
      if (HasFailure()) return;
      panel().failed_function.clear();
      panel().failing_call = panel().calls + index;
      const auto [got, status] = with_new_context();
      panel().failing_call = -1;
      SCOPED_TRACE(panel().failed_function + ", call " + std::to_string(index));
      // A failure to restore the thread's mode leaves it relaxed.
      aclmdlRICaptureMode mode = ACL_MODEL_RI_CAPTURE_MODE_GLOBAL;
      EXPECT_EQ(aclmdlRICaptureThreadExchangeMode(&mode), 0);
      EXPECT_EQ(aclrtSynchronizeStream(stream.get()), 0);
      EXPECT_EQ(panel().live_objects, live);
      EXPECT_THAT(panel().violations, testing::IsEmpty());
      if (got == Verdict::kError) {
        ++errors;
        EXPECT_EQ(status.code(), StatusCode::kDeviceError);
        EXPECT_THAT(std::string(status.message()), HasSubstr(R"("EZ9999: injected\nfailure")"));
        continue;
      }
      EXPECT_EQ(got, verdict);

      // A failure to free, or to wait while freeing, comes after the verdict. A thread whose mode
      // stays strict, or a second look at the capture, matters only during a capture. An operator
      // that fails its trial is done without.
      EXPECT_THAT(panel().failed_function,
                  testing::ContainsRegex(
                      "Destroy|Free|GetCurrentContext|aclrtSynchronize|ExchangeMode|CaptureGetInfo|"
                      "(Mm|Norm)GetWorkspaceSize"));
    }
    EXPECT_GT(errors, 10);
  }

  /// Made while the device was in saturation mode, which it then left.
  static std::shared_ptr<void> saturating_stream() {
    panel().saturates = true;
    std::shared_ptr<void> stream = new_stream();
    panel().saturates = false;
    return stream;
  }
};

TEST_F(Ascend, VerifyGivesTheVendorsErrorAndLeaksNothingWhicheverCallFails) {
  Tensor wrong = c;
  wrong.set(2, 5, kNan);
  for (const Mode mode :
       {Mode::kOneShot, Mode::kPrepared, Mode::kExpected, Mode::kQueuedPrepared, Mode::kVouched}) {
    for (const bool is_right : {true, false}) {
      SCOPED_TRACE(mode);
      const Product product = place(inputs, is_right ? c : wrong);
      fail_each_call(is_right ? Verdict::kPass : Verdict::kFail, [&](Context& context) {
        return outcome(check(product, mode, {.groups = 2}, context));
      });
    }
  }
}

TEST_F(Ascend, SoDoTheOtherChecks) {
  Tensor wrong = c;
  wrong.set(2, 5, 900);
  const Product product = place(inputs, wrong);
  fail_other_checks(trial, product, c,
                    [&](Verdict verdict, const auto& call) { fail_each_call(verdict, call); });
}

TEST_F(Ascend, AMissingLibraryOrDeviceIsNamed) {
  EXPECT_THAT(ascend_context({.library_directory = "/no/such/folder"}).status(),
              is_refused(StatusCode::kUnsupported, "libacl_rt.so", "/no/such/folder"));
  std::thread([] {
    EXPECT_THAT(to_string(ascend_context().status()),
                has_all("aclrtGetDevice", "107002", "EE1001"));
  }).join();
}

TEST_F(Ascend, QueuedWorkWaitsForNothingAndStaysOnTheCallersStream) {
  const Product product = place(inputs, c);
  const MutableView total = trial.place(Tensor(DType::kF32, 1, 1), {1});
  void* stream = nullptr;
  ASSERT_EQ(aclrtCreateStream(&stream), 0);
  {
    Result<Context> context = ascend_context({.stream = stream});
    const std::int64_t waits = panel().waits;
    Pending<Report> verified =
        enqueue_verify(product.operation(product.b), product.c, {}, *context);
    Pending<CompareReport> compared = enqueue_compare(product.c, product.c, {}, *context);
    EXPECT_THAT(asum_into(product.c, total, *context), is_ok());
    EXPECT_EQ(panel().waits, waits);
    const std::int64_t moved = panel().bytes_moved;
    ASSERT_EQ(aclrtSynchronizeStream(nullptr), 0);
    EXPECT_EQ(panel().bytes_moved, moved);
    EXPECT_THAT(collect(verified), passes());
    EXPECT_THAT(collect(compared), passes());
  }
  EXPECT_EQ(aclrtDestroyStream(stream), 0);
}

TEST_F(Ascend, AnyThreadMayCallAndKeepsItsOwnDevice) {
  const Product product = place(inputs, c);
  std::thread([&] {
    EXPECT_THAT(check(product, Mode::kPrepared, {}, suite.context()), passes());
  }).join();
  std::thread([&] {
    ASSERT_EQ(aclrtSetDevice(1), 0);
    EXPECT_THAT(check(product, Mode::kPrepared, {}, suite.context()), passes());
    std::int32_t device = 0;
    aclrtGetDevice(&device);
    EXPECT_EQ(device, 1);
  }).join();
}

TEST_F(Ascend, AContextNeedsTheOperatorsInitialised) {
  ASSERT_EQ(aclnnFinalize(), 0);
  EXPECT_THAT(to_string(ascend_context().status()), has_all("ascend_context", "aclnnInit"));
  panel().violations.clear();
  ASSERT_EQ(aclnnInit(nullptr), 0);
  EXPECT_THAT(ascend_context().status(), is_ok());
}

TEST_F(Ascend, AStreamThatSaturatesHidesNoNanWhateverTheDevicesMode) {
  c.set(1, 4, kNan);
  const Product product = place(inputs, c);
  const Result<PreparedWeights> weights = prepare_mm(product.b, {}, suite.context());
  const std::shared_ptr<void> stream = saturating_stream();
  Result<Context> context = ascend_context({.stream = stream.get()});
  const Report report = verify(product.operation(*weights), product.c, {}, *context);
  expect_one_finding(report, {1, 4});
  EXPECT_THAT(to_string(report), has_all("downloaded", "saturation mode"));
  EXPECT_THAT(enqueue_verify(product.operation(*weights), product.c, {}, *context).status(),
              is_refused(StatusCode::kUnsupported, "saturation mode"));
}

TEST_F(Ascend, AStreamThatSaturatesHidesNoChangedWeight) {
  const Product product = place(inputs, c);
  const Result<PreparedWeights> weights = prepare_mm(product.b, {}, suite.context());
  const std::shared_ptr<void> stream = saturating_stream();
  Result<Context> context = ascend_context({.stream = stream.get()});
  inputs.b.add(3, 2, 50);
  trial.overwrite(product.b, inputs.b);
  trial.overwrite(product.c, multiply(inputs, c.dtype()));
  expect_one_finding(verify(product.operation(*weights), product.c, {}, *context), {3, 2},
                     FindingKind::kOperandChanged);
}

TEST_F(Ascend, AStreamFromBeforeTheDeviceSaturatedStillComputes) {
  const std::shared_ptr<void> stream = new_stream();
  panel().saturates = true;
  Result<Context> context = ascend_context({.stream = stream.get()});
  EXPECT_THAT(check(place(inputs, c), Mode::kQueued, {}, *context), passes());
}

TEST_F(Ascend, MemoryThatTheDeviceCannotReadIsRefused) {
  const auto sum_of = [&](const void* memory, Index count) {
    return asum(view(memory, DType::kF32, {count}, {}, target->device()), suite.context()).status();
  };
  float on_host = 1;
  EXPECT_THAT(sum_of(&on_host, 1), is_invalid("x", "host", "ascend:0"));
  EXPECT_THAT(ascend_context({.workspace = &on_host, .workspace_bytes = 4}).status(),
              is_invalid("workspace", "host"));
  void* memory = nullptr;
  ASSERT_EQ(aclrtMallocHost(&memory, 64), 0);
  EXPECT_THAT(sum_of(memory, 16), is_invalid("host"));
  ASSERT_EQ(aclrtFreeHost(memory), 0);

  const std::shared_ptr<void> own = target->allocate(64);
  EXPECT_THAT(sum_of(own.get(), 16), is_ok());
  EXPECT_THAT(sum_of(own.get(), 17), is_invalid("unallocated"));

  ASSERT_EQ(aclrtSetDevice(1), 0);
  const std::shared_ptr<void> foreign = target->allocate(64);
  ASSERT_EQ(aclrtSetDevice(0), 0);
  EXPECT_THAT(sum_of(foreign.get(), 16), is_invalid("another device"));
}

TEST_F(Ascend, AResultMayLieAtAnyAddress) {
  const TensorView x = trial.place(c);
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    for (const Index offset : {0, 3, 8}) {
      MutableView total = trial.place(Tensor(dtype, 1, 4), {1});
      total.offset_bytes = offset;
      ASSERT_THAT(asum_into(x, total, suite.context()), is_ok());
      EXPECT_NEAR(*asum(total, suite.context()), *asum(c.view()), 1e-3);
    }
  }
}

TEST_F(Ascend, NoCheckCallsMemset) {
  const Product product = place(inputs, c);
  const std::int64_t memsets = panel().memsets;
  EXPECT_THAT(check(product, Mode::kOneShot, {.groups = 64}, suite.context()), passes());
  EXPECT_THAT(compare(product.c, product.c, {.rtol = 0.1}, suite.context()), passes());
  Monitor monitor;
  monitor.enqueue(*monitor.add_mm("layer", product.b, suite.context()), product.a, product.c,
                  suite.context());
  EXPECT_THAT(monitor.collect(suite.context()), testing::IsEmpty());
  EXPECT_EQ(panel().memsets, memsets);
}

TEST_F(Ascend, OnlyChipsWithAnIeeeModeComputeOnTheDevice) {
  const Product product = place(inputs, c);
  for (const auto& [chip, downloads] : {std::pair{"Ascend910B4-1", false},
                                        {"Ascend910_9382", false},
                                        {"Ascend950PR", false},
                                        {"Ascend910B", true},
                                        {"Ascend910ProA", true},
                                        {"Ascend310P3", true},
                                        {"Ascend310B1", true}}) {
    panel().chip = chip;
    Result<Context> context = ascend_context();
    const Report report = check(product, Mode::kOneShot, {}, *context);
    EXPECT_THAT(report, passes()) << chip;
    EXPECT_EQ(!report.transfers.download_reason.empty(), downloads) << chip;
  }
}

TEST_F(Ascend, RowBlocksKeepTheWorkspaceBounded) {
  const Tensor row = normal_tensor(DType::kF32, 1, 4096, random);
  const auto workspace_for = [&](Index rows) {
    Result<Context> context = ascend_context();
    const TensorView x = trial.place(row, {rows, 4096}, {0, 1});
    EXPECT_THAT(compare(x, x, {}, *context), passes());
    return context->workspace_bytes();
  };
  EXPECT_LT(workspace_for(2500), workspace_for(1024) + (1 << 20));
}

TEST_F(Ascend, TheStandInSeesMisuse) {
  const Product product = place(inputs, c);
  const auto* const device_pointer = static_cast<const volatile char*>(product.a.data);
  EXPECT_DEATH(std::exit(*device_pointer), "");

  void* memory = nullptr;
  ASSERT_EQ(aclrtMalloc(&memory, 128, ACL_MEM_MALLOC_HUGE_FIRST), 0);
  EXPECT_NE(
      aclrtMemcpyAsync(pointer_at(memory, 32), 4, memory, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, nullptr),
      0);
  EXPECT_THAT(std::exchange(panel().violations, {}), testing::Contains(HasSubstr("64-byte")));

  const TensorView x = view(memory, DType::kF32, {4}, {}, product.a.device);
  EXPECT_THAT(asum_into(x, trial.place(Tensor(DType::kF32, 1, 1), {1}), suite.context()), is_ok());
  ASSERT_EQ(aclrtFree(memory), 0);
  EXPECT_NE(aclrtSynchronizeStream(nullptr), 0);
  EXPECT_THAT(std::exchange(panel().violations, {}),
              testing::Contains(HasSubstr("one live allocation")));
  while (aclrtSynchronizeStream(nullptr) != 0) panel().violations.clear();
}

}  // namespace
}  // namespace matcheck::test
