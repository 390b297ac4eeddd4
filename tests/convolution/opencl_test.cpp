#include "matcheck/backend/opencl.h"

#include <CL/cl.h>

#include <memory>
#include <vector>

#include "convolution/case.h"
#include "support/checks.h"

namespace matcheck::test::convolutions {
namespace {

class ConvolutionsOnOpenCl : public testing::Test {
 protected:
  void SetUp() override {
    cl_platform_id platform = nullptr;
    cl_device_id device = nullptr;
    ASSERT_EQ(clGetPlatformIDs(1, &platform, nullptr), CL_SUCCESS);
    ASSERT_EQ(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr), CL_SUCCESS);
    cl_ = {clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr), clReleaseContext};
    queue_ = {clCreateCommandQueue(cl_.get(), device, 0, nullptr), clReleaseCommandQueue};
    context_ = opencl_context({.queue = queue_.get()});
    ASSERT_THAT(context_.status(), is_ok());
  }

  /// Checks a right and a wrong output, unprepared and prepared.
  void expect_verdicts(const Case& inputs, Format format, bool is_on_device) {
    const TensorView weight = upload(inputs.weight);
    const Result<PreparedWeights> prepared =
        prepare_convolution(weight, inputs.options, {}, *context_);
    ASSERT_THAT(prepared.status(), is_ok());
    for (const Operand& weights : {Operand(weight), Operand(*prepared)}) {
      const Operation operation =
          convolution(upload(inputs.input), weights, upload(*inputs.bias), inputs.options);
      Array output = convolve_plainly(inputs, format);
      const Report report = verify(operation, upload(output), {}, *context_);
      EXPECT_THAT(report, passes());
      EXPECT_EQ(report.backend, "opencl");
      if (is_on_device) {
        EXPECT_EQ(report.transfers.download_reason, "");
        EXPECT_LE(report.transfers.bytes_to_host, 1024 * inputs.options.groups);
      } else {
        EXPECT_THAT(std::string(report.transfers.download_reason), testing::HasSubstr("patches"));
      }
      const Shape index =
          detail::unravel(random.below(detail::element_count(output.shape())), output.shape());
      output.add(index, 1);
      expect_one_finding(verify(operation, upload(output), {}, *context_), index);
    }
  }

  Random random{base_seed() + 5};

 private:
  TensorView upload(const Array& array) {
    const Tensor& storage = array.storage();
    cl_mem buffer =
        clCreateBuffer(cl_.get(), CL_MEM_COPY_HOST_PTR,
                       static_cast<std::size_t>(storage.columns() * size_bytes(storage.dtype())),
                       const_cast<std::byte*>(storage.address()), nullptr);
    buffers_.emplace_back(buffer, clReleaseMemObject);
    return opencl_view(buffer, 0, storage.dtype(), array.shape(), array.view().strides);
  }

  std::shared_ptr<_cl_context> cl_;
  std::shared_ptr<_cl_command_queue> queue_;
  std::vector<std::shared_ptr<_cl_mem>> buffers_;
  Result<Context> context_ = Context();
};

TEST_F(ConvolutionsOnOpenCl, AreScreenedThereIfTheirPatchesAreAView) {
  for (const Format format : {Format::kChannelsFirst, Format::kChannelsLast}) {
    for (const int step : {1, 2}) {
      expect_verdicts(make_case(DType::kF32, {2, 24, 12, 12}, {40, 24 / step, 1, 1},
                                {.stride = {step}, .groups = step}, random, format, format),
                      format, /*is_on_device=*/true);
    }
  }
  constexpr Format kLast = Format::kChannelsLast;
  expect_verdicts(make_case(DType::kF32, {2, 8, 90}, {20, 8, 3}, {}, random, kLast, kLast), kLast,
                  /*is_on_device=*/true);
}

TEST_F(ConvolutionsOnOpenCl, AreOtherwiseReadOnTheHost) {
  for (const Format format : {Format::kChannelsFirst, Format::kChannelsLast}) {
    for (const int groups : {1, 2, 8}) {
      const ConvolutionOptions options = {
          .padding = {1}, .groups = groups, .transposed = groups == 2};
      expect_verdicts(make_case(DType::kF32, {2, 8, 9, 9}, {8, 8 / groups, 3, 3}, options, random,
                                format, format),
                      format, /*is_on_device=*/false);
    }
  }
}

}  // namespace
}  // namespace matcheck::test::convolutions
