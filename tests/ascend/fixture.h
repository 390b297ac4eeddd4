#pragma once

#include <acl/acl.h>

#include <memory>
#include <sstream>
#include <utility>

#include "ascend/stand_in/stand_in.h"
#include "conformance/trial.h"
#include "matcheck/backend/ascend.h"
#include "support/checks.h"

namespace matcheck::test {

using stand_in::panel;
using testing::HasSubstr;

/// A small product, and the stand-in's first device to place it on.
class OnStandIn : public testing::Test {
 protected:
  void TearDown() override {
    panel().failing_call = -1;
    panel().saturates = false;
    panel().has_graphs = true;
    panel().wide_output_of_bf16 = panel().wide_output_of_f16 = stand_in::WideOutput::kExact;
    panel().matrix_unit_error = 0;
    panel().chip = stand_in::Panel().chip;
    EXPECT_THAT(std::exchange(panel().violations, {}), testing::IsEmpty());
  }

  Product place(const Inputs& of, const Tensor& output) {
    return {trial.place(of.a), trial.place(of.b), trial.place(output), {}, {}};
  }

  static std::shared_ptr<void> new_stream() {
    void* stream = nullptr;
    EXPECT_EQ(aclrtCreateStream(&stream), 0);
    return {stream, aclrtDestroyStream};
  }

  std::unique_ptr<Target> target = make_ascend_target({});
  std::ostringstream log;
  Suite suite{*target, log};
  Trial trial{suite, {}};
  Random random{41};
  Inputs inputs = make_inputs(DType::kF16, {3, 8, 6}, Data::kNormal, random);
  Tensor c = multiply(inputs, DType::kF16);
};

}  // namespace matcheck::test
