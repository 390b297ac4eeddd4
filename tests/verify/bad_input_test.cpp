// Invalid calls end in kError with a message that names the cause. None crashes or writes.

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "support/checks.h"

namespace matcheck::test {
namespace {

constexpr Index kLargest = std::numeric_limits<Index>::max();

class BadInput : public testing::Test {
 protected:
  BadInput() { inputs.bias = normal_tensor(DType::kF32, 1, 64, random); }

  void TearDown() override {
    EXPECT_EQ(inputs.a.bytes(), untouched_a_.bytes());
    EXPECT_EQ(c.bytes(), untouched_c_.bytes());
  }

  Random random{17};
  Inputs inputs = make_inputs(DType::kF32, {16, 8, 64}, Data::kNormal, random);
  Tensor c = multiply(inputs, DType::kF32);
  TensorView a = inputs.a.view();
  TensorView b = inputs.b.view();

 private:
  Tensor untouched_a_ = inputs.a;
  Tensor untouched_c_ = c;
};

TEST_F(BadInput, AMalformedViewIsNamedWhicheverArgumentItIs) {
  using Damage = std::function<void(TensorView&)>;
  const std::vector<std::pair<std::string, Damage>> damages = {
      {"null data", [](TensorView& x) { x.data = nullptr; }},
      {"negative extent", [](TensorView& x) { x.shape[0] = -1; }},
      {"extents that overflow",
       [](TensorView& x) {
         x.shape = {kLargest / 2, 3};
       }},
      {"extents that overflow",
       [](TensorView& x) {
         x = view(x.data, x.dtype, {0, kLargest, 4});
       }},
      {"that overflow", [](TensorView& x) { x.strides[1] = kLargest / 8; }},
      {"that overflow", [](TensorView& x) { x.strides[1] = -kLargest - 1; }},
      {"that overflow", [](TensorView& x) { x.offset_bytes = kLargest; }},
      {"2 of them", [](TensorView& x) { x.strides = {1}; }},
      {"rank 9",
       [](TensorView& x) {
         x = view(x.data, x.dtype, {1, 1, 1, 1, 1, 1, 1, 1, 1});
       }},
      {"dtype code 99", [](TensorView& x) { x.dtype = static_cast<DType>(99); }},
  };
  for (const auto& [cause, damage] : damages) {
    const auto damaged = [&change = damage](TensorView tensor) {
      change(tensor);
      return tensor;
    };
    const TensorView bias = inputs.bias->view();
    EXPECT_THAT(verify(mm(damaged(a), b), c.view()), errs(is_invalid("mm: a ", cause)));
    EXPECT_THAT(verify(mm(a, damaged(b)), c.view()), errs(is_invalid("mm: b ", cause)));
    EXPECT_THAT(verify(mm(a, b), damaged(c.view())), errs(is_invalid("mm: output ", cause)));
    EXPECT_THAT(verify(addmm(damaged(bias), a, b), c.view()),
                errs(is_invalid("addmm: bias ", cause)));
    EXPECT_THAT(verify(*expect(mm(a, b)), damaged(c.view())), errs(is_invalid("output ", cause)));
    EXPECT_THAT(expect(mm(damaged(a), b)).status(), is_invalid("mm: a ", cause));
    EXPECT_THAT(prepare_linear(damaged(b)).status(), is_invalid("prepare_linear: weight ", cause));
    EXPECT_THAT(prepare_mm(b, {.bias = damaged(bias)}).status(), is_invalid("bias ", cause));
  }
}

TEST_F(BadInput, MismatchedShapesDtypesAndDevices) {
  EXPECT_THAT(verify(mm(a, inputs.b.transposed()), c.view()), errs(is_invalid("b f32[64, 8]")));
  EXPECT_THAT(verify(mm(a, b), c.transposed()), errs(is_invalid("output", "[16, 64]")));
  EXPECT_THAT(verify(*expect(mm(a, b)), c.row(0)), errs(is_invalid("output", "[16, 64]")));
  EXPECT_THAT(verify(mm(a, b), c.reshaped({16, 64}, {0, 1})), errs(is_invalid("overlaps itself")));
  TensorView other = b;
  other.dtype = DType::kF8E5M2;
  EXPECT_THAT(verify(mm(a, other), c.view()), errs(is_invalid("b e5m2", "expected f32")));
  other = b;
  other.device = {DeviceKind::kCuda, 1};
  EXPECT_THAT(verify(mm(a, other), c.view()), errs(is_invalid("b f32", "cuda:1", "cpu:0")));
}

TEST_F(BadInput, ValidCallsThatCannotBeCheckedAreUnsupported) {
  const auto unsupported = [](const char* part) {
    return errs(is_refused(StatusCode::kUnsupported, part));
  };
  const auto with = [&](const std::function<void(TensorView&)>& change) {
    std::array views = {a, b, c.view()};
    for (TensorView& tensor : views) change(tensor);
    return verify(mm(views[0], views[1]), views[2]);
  };
  EXPECT_THAT(with([](TensorView& x) { x.device.kind = DeviceKind::kAscend; }),
              unsupported("ascend"));
  EXPECT_THAT(with([](TensorView& x) { x.dtype = DType::kI32; }), unsupported("b i32"));
  EXPECT_THAT(with([](TensorView& x) { x.dtype = DType::kI8; }), unsupported("expected i32"));

  const Index huge = Index{1} << 40;
  EXPECT_THAT(
      verify(mm(inputs.a.reshaped({16, huge}, {0, 0}), inputs.b.reshaped({huge, 64}, {0, 0})),
             c.view()),
      unsupported("2^31"));
}

TEST_F(BadInput, WeightsPreparedForAnotherUse) {
  const auto for_mm = prepare_mm(b);
  const auto for_linear = prepare_linear(inputs.b.transposed());
  EXPECT_THAT(verify(linear(a, *for_mm), c.view()), errs(is_invalid("weight", "prepare_linear")));
  EXPECT_THAT(verify(mm(a, *for_linear), c.view()), errs(is_invalid("mm: b", "prepare_mm")));
  EXPECT_THAT(verify(mm(*prepare_mm(a), b), c.view()), errs(is_invalid("a is prepared")));
  EXPECT_THAT(prepare_mm(inputs.b.reshaped({1, 1, 8, 64})).status(), is_invalid("rank 2 to 3"));
}

TEST_F(BadInput, AFailedResultLeadsToAnError) {
  const auto weights = prepare_mm(b, {.groups = 3});
  EXPECT_THAT(verify(mm(a, *weights), c.view()), errs(is_invalid("failed prepare")));
  EXPECT_THAT(verify(*expect(mm(a, a)), c.view()), errs(is_invalid("failed expect")));
  EXPECT_FALSE(Report().ok());
}

TEST_F(BadInput, InvalidOptions) {
  const auto with = [&](const VerifyOptions& options) {
    return verify(mm(a, b), c.view(), options);
  };
  for (const int groups : {0, -8, 12, 2 * kMaxGroups}) {
    EXPECT_THAT(with({.groups = groups}), errs(is_invalid("groups is")));
    EXPECT_THAT(expect(mm(a, b), {.groups = groups}).status(), is_invalid("groups is"));
  }
  EXPECT_THAT(with({.max_findings = 0}), errs(is_invalid("max_findings")));
  EXPECT_THAT(with({.max_recomputed_elements = -1}), errs(is_invalid("max_recomputed_elements")));
  EXPECT_THAT(with({.arithmetic = Arithmetic{.input_bits = -1}}), errs(is_invalid("input_bits")));
  EXPECT_THAT(with({.arithmetic = Arithmetic{.accumulator = DType::kI8}}),
              errs(is_invalid("accumulator is i8")));
  EXPECT_THAT(with({.bound = static_cast<Bound>(7)}), errs(is_invalid("bound is 7")));
  EXPECT_THAT(with({.depth = static_cast<Depth>(7)}), errs(is_invalid("depth is 7")));
  EXPECT_THAT(prepare_mm(b, {.activation_rms = kNan}).status(), is_invalid("activation_rms"));
  EXPECT_THAT(verify(*expect(mm(a, b)), c.view(), {.depth = Depth::kExhaustive}),
              errs(is_invalid("operands are gone")));
}

TEST_F(BadInput, EveryAllocationMayFail) {
  const std::vector<std::function<Status(Context&)>> calls = {
      [&](Context& context) { return verify(mm(a, b), c.view(), {}, context).status; },
      [&](Context& context) { return prepare_mm(b, {}, context).status(); },
      [&](Context& context) { return expect(mm(a, b), {}, context).status(); },
      [&](Context& context) { return verify(*expect(mm(a, b)), c.view(), {}, context).status; }};
  for (const auto& call : calls) {
    for (int allowed = 0;; ++allowed) {
      CountingAllocator memory = {.allowed = allowed};
      Context context({.allocator = memory.allocator()});
      const Status status = call(context);
      if (memory.requests <= allowed) {
        EXPECT_TRUE(status.ok() && allowed > 0) << status;
        break;
      }
      EXPECT_THAT(status, is_refused(StatusCode::kOutOfMemory, "mm: could not allocate"));
      memory.allowed = std::numeric_limits<int>::max();
      EXPECT_TRUE(call(context).ok()) << "the context must stay usable";
      context = Context();
      EXPECT_EQ(memory.live, 0);
    }
  }
}

}  // namespace
}  // namespace matcheck::test
