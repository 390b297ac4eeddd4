// What only a stand-in can show: failures at every call, leaks, waits, modes and bytes moved.

#include "matcheck/backend/ascend.h"

#include <cstdlib>
#include <sstream>
#include <thread>

#include "ascend/stand_in/stand_in.h"
#include "conformance/trial.h"
#include "support/checks.h"

// NOLINTBEGIN(readability-identifier-naming): Huawei chooses these names.
extern "C" {
int aclrtSetDevice(std::int32_t id);
int aclrtGetDevice(std::int32_t* id);
int aclrtCreateStream(void** stream);
int aclrtDestroyStream(void* stream);
int aclrtSynchronizeStream(void* stream);
}
// NOLINTEND(readability-identifier-naming)

namespace matcheck::test {
namespace {

using stand_in::panel;
using testing::HasSubstr;

class Ascend : public testing::Test {
 protected:
  void TearDown() override {
    panel().failing_call = -1;
    panel().saturates = false;
    panel().chip = stand_in::Panel().chip;
    EXPECT_THAT(std::exchange(panel().violations, {}), testing::IsEmpty());
  }

  Product place(const Inputs& of, const Tensor& output) {
    return {trial.place(of.a), trial.place(of.b), trial.place(output), {}, {}};
  }

  /// Runs `call(context)`, which returns a verdict and a status, once for each call that it makes
  /// to CANN, with that one failing.
  template <class Call>
  void fail_each_call(Verdict verdict, const Call& call) {
    const std::int64_t live = panel().live_objects;
    int errors = 0;
    for (std::int64_t index = 0; !HasFailure(); ++index) {
      panel().failed_function.clear();
      panel().failing_call = panel().calls + index;
      const auto [got, status] = [&] {
        Result<Context> context = ascend_context();
        return context ? call(*context) : std::pair(Verdict::kError, context.status());
      }();
      panel().failing_call = -1;
      SCOPED_TRACE(panel().failed_function + ", call " + std::to_string(index));
      EXPECT_EQ(aclrtSynchronizeStream(nullptr), 0);
      EXPECT_EQ(panel().live_objects, live);
      EXPECT_THAT(panel().violations, testing::IsEmpty());
      if (got == Verdict::kError) {
        ++errors;
        EXPECT_EQ(status.code(), StatusCode::kDeviceError);
        EXPECT_THAT(std::string(status.message()), HasSubstr(R"("EZ9999: injected\nfailure")"));
        continue;
      }
      EXPECT_EQ(got, verdict);
      if (panel().failed_function.empty()) break;
      // A failure to free, or to wait while freeing, comes after the verdict.
      EXPECT_THAT(panel().failed_function,
                  testing::ContainsRegex("Destroy|Free|GetCurrentContext|aclrtSynchronize"));
    }
    EXPECT_GT(errors, 10);
  }

  std::unique_ptr<Target> target = make_ascend_target({});
  std::ostringstream log;
  Suite suite{*target, log};
  Trial trial{suite, {}};
  Random random{41};
  Inputs inputs = make_inputs(DType::kF16, {3, 8, 6}, Data::kNormal, random);
  Tensor c = multiply(inputs, DType::kF16);
};

template <class AnyReport>
std::pair<Verdict, Status> outcome(const AnyReport& report) {
  return {report.verdict, report.status};
}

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
  const TensorView right = trial.place(c);
  const MutableView total = trial.place(Tensor(DType::kF64, 1, 1), {1});
  fail_each_call(Verdict::kFail, [&](Context& context) {
    return outcome(compare(product.c, right, {.rtol = 0.1, .mask_value = -9}, context));
  });
  fail_each_call(Verdict::kPass, [&](Context& context) {
    Pending<CompareReport> pending = enqueue_compare(right, right, {}, context);
    return outcome(collect(pending));
  });
  fail_each_call(Verdict::kFail, [&](Context& context) {
    return outcome(torch_npu_checksum(
        product.a, product.b, product.c, [](const MutableView&) {}, context));
  });
  fail_each_call(Verdict::kPass, [&](Context& context) {
    Status status = asum(right, context).status();
    if (status.ok()) status = asum_into(right, total, context);
    return std::pair(status.ok() ? Verdict::kPass : Verdict::kError, status);
  });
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

TEST_F(Ascend, SaturationThatBeginsLaterStillHidesNoNan) {
  c.set(1, 4, kNan);
  const Product product = place(inputs, c);
  const Result<PreparedWeights> weights = prepare_mm(product.b, {}, suite.context());
  panel().saturates = true;
  const Report report = verify(product.operation(*weights), product.c, {}, suite.context());
  expect_one_finding(report, {1, 4});
  EXPECT_THAT(to_string(report), has_all("downloaded", "saturation mode"));
  EXPECT_THAT(enqueue_verify(product.operation(*weights), product.c, {}, suite.context()).status(),
              is_refused(StatusCode::kUnsupported, "saturation mode"));
}

TEST_F(Ascend, SaturationThatBeginsLaterStillHidesNoChangedWeight) {
  const Product product = place(inputs, c);
  const Result<PreparedWeights> weights = prepare_mm(product.b, {}, suite.context());
  panel().saturates = true;
  inputs.b.add(3, 2, 50);
  trial.overwrite(product.b, inputs.b);
  trial.overwrite(product.c, multiply(inputs, c.dtype()));
  expect_one_finding(verify(product.operation(*weights), product.c, {}, suite.context()), {3, 2},
                     FindingKind::kOperandChanged);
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

/// These are the figures in docs/devices.md.
TEST_F(Ascend, BytesMovedForEachElementAreAsDocumented) {
  const auto bytes_for = [&](Size size, int groups) {
    const Inputs wide = make_inputs(DType::kBF16, size, Data::kNormal, random);
    const Product product = place(wide, multiply(wide, DType::kBF16));
    const Result<PreparedWeights> weights =
        prepare_mm(product.b, {.groups = groups}, suite.context());
    const std::int64_t before = panel().bytes_moved;
    EXPECT_THAT(verify(product.operation(*weights), product.c, {}, suite.context()), passes());
    return static_cast<double>(panel().bytes_moved - before) /
           static_cast<double>(size.m * std::max(size.k, size.n));
  };
  for (const int groups : {4, 8}) {
    EXPECT_NEAR(bytes_for({2048, 1, 1024}, groups), 70, 1);
    EXPECT_NEAR(bytes_for({2048, 1024, 1}, groups), 54 + 12 * groups, 1);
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

  std::shared_ptr<void> freed = target->allocate(64);
  const TensorView dangling = view(freed.get(), DType::kF32, {4}, {}, product.a.device);
  freed.reset();
  EXPECT_EQ(asum(dangling, suite.context()).status().code(), StatusCode::kDeviceError);
  EXPECT_THAT(std::exchange(panel().violations, {}),
              testing::Contains(HasSubstr("one live allocation")));
  while (aclrtSynchronizeStream(nullptr) != 0) panel().violations.clear();
}

}  // namespace
}  // namespace matcheck::test
