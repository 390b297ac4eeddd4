// f32 products from a matrix unit that computes in f16.

#include <aclnnop/aclnn_mm.h>

#include <array>

#include "ascend/fixture.h"

namespace matcheck::test {
namespace {

constexpr std::int8_t kAllowLessPrecision = 1;
constexpr std::int8_t kUseFp16 = 2;

struct F16Unit {
  const char* chip;
  std::int8_t math;
  /// Unset where the context must know.
  std::optional<Arithmetic> declared;

  friend std::ostream& operator<<(std::ostream& out, const F16Unit& unit) {
    return out << unit.chip;
  }
};

class AscendF16Unit : public OnStandIn, public testing::WithParamInterface<F16Unit> {
 protected:
  void SetUp() override {
    panel().chip = GetParam().chip;
    context = ascend_context();
  }

  static std::shared_ptr<aclTensor> describe(const TensorView& x) {
    return {aclCreateTensor(x.shape.begin(), 2, ACL_FLOAT, x.strides.begin(), 0, ACL_FORMAT_ND,
                            x.shape.begin(), 2, const_cast<void*>(x.data)),
            aclDestroyTensor};
  }

  Product multiply_on_device() {
    const Product product = place(wide, result);
    std::uint64_t bytes = 0;
    aclOpExecutor* executor = nullptr;
    const std::array tensors = {describe(product.a), describe(product.b), describe(product.c)};
    EXPECT_EQ(aclnnMmGetWorkspaceSize(tensors[0].get(), tensors[1].get(), tensors[2].get(),
                                      GetParam().math, &bytes, &executor),
              0);
    const std::shared_ptr<void> workspace = target->allocate(bytes);
    EXPECT_EQ(aclnnMm(workspace.get(), bytes, executor, nullptr), 0);
    target->read(product.c.data, {result.address(), result.bytes().size()});
    return product;
  }

  Report check_as_declared(const Product& product, Mode mode) {
    return check(product, mode, {.arithmetic = GetParam().declared}, *context);
  }

  static void scale(Tensor& x, double factor) {
    x.fill([&](Index i, Index j) { return factor * x.get(i, j); });
  }

  Result<Context> context = Context();
  Inputs wide = make_inputs(DType::kF32, {12, 96, 70}, Data::kNormal, random);
  Tensor result{DType::kF32, 12, 70};
};

INSTANTIATE_TEST_SUITE_P(Chips, AscendF16Unit,
                         testing::Values(F16Unit{"Ascend310P3", kAllowLessPrecision, {}},
                                         F16Unit{"Ascend910B", kAllowLessPrecision, {}},
                                         F16Unit{"Ascend910ProA", kUseFp16, {}},
                                         F16Unit{"Ascend910B2", kUseFp16, Arithmetic::fp16()}));

TEST_P(AscendF16Unit, CorrectProductsPassAndAFaultIsLocated) {
  const Product product = multiply_on_device();
  EXPECT_THAT(check(product, Mode::kOneShot, kIeee, *context), fails());
  for (const Mode mode : {Mode::kOneShot, Mode::kPrepared, Mode::kDetached, Mode::kExpected}) {
    EXPECT_THAT(check_as_declared(product, mode), passes()) << mode;
  }
  result.add(7, 33, result.rms() / 2);
  trial.overwrite(product.c, result);
  expect_one_finding(check_as_declared(product, Mode::kPrepared), {7, 33});
}

TEST_P(AscendF16Unit, SubnormalFactorsPassAndAFaultIsStillLocated) {
  scale(wide.a, 2e-6);
  scale(wide.b, 100);
  const Product product = multiply_on_device();
  EXPECT_THAT(check(product, Mode::kOneShot, {.arithmetic = Arithmetic::tf32()}, *context),
              fails());
  for (const Mode mode : {Mode::kOneShot, Mode::kPrepared, Mode::kExhaustive}) {
    EXPECT_THAT(check_as_declared(product, mode), passes()) << mode;
  }
  result.add(7, 33, 8 * result.rms());
  trial.overwrite(product.c, result);
  expect_one_finding(check_as_declared(product, Mode::kPrepared), {7, 33});
}

TEST_P(AscendF16Unit, AFactorBeyondF16IsInconclusiveHoweverSmallItsTerms) {
  scale(wide.b, 1e-3);
  wide.a.set(5, 17, 1e6);
  const Product product = multiply_on_device();
  for (const Mode mode : {Mode::kOneShot, Mode::kPrepared, Mode::kExhaustive, Mode::kDetached,
                          Mode::kExpected, Mode::kQueued, Mode::kVouched}) {
    const Report report = check_as_declared(product, mode);
    // The first generation cannot queue.
    if (mode >= Mode::kVouched && !GetParam().declared) continue;
    EXPECT_THAT(report, has_verdict(Verdict::kInconclusive)) << mode;
  }
}

using AscendDefault = OnStandIn;

TEST_F(AscendDefault, LaterChipsAreHeldToF32) {
  const Inputs exact = make_inputs(DType::kF32, {9, 40, 70}, Data::kNormal, random);
  const Product product = place(exact, multiply(rounded_to_tf32(exact), DType::kF32));
  for (const char* const chip : {"Ascend910B2", "Ascend910_9382", "Ascend950PR", "Ascend310B1"}) {
    panel().chip = chip;
    Result<Context> context = ascend_context();
    EXPECT_THAT(check(product, Mode::kOneShot, {}, *context), fails()) << chip;
  }
}

}  // namespace
}  // namespace matcheck::test
