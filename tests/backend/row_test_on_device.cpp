// The row test, compiled as OpenCL C, gives the host's verdicts.

#include <CL/cl.h>
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <limits>
#include <memory>
#include <vector>

#include "matcheck/testing/detail/data_source.h"
#include "matcheck/verify/detail/bounds/row_test.h"

namespace matcheck::detail {
namespace {

constexpr std::size_t kRows = 2000;
constexpr std::size_t kGroups = 8;
/// Output sums and norms, product sums, bias sums and norms.
using Row = std::array<std::array<double, kGroups>, 5>;

constexpr const char* kSource = R"(
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double real;
#define GLOBAL __global
#define INLINE static inline
#define opaque(value) (value)
#define is_finite(value) isfinite(value)
#define smallest_normal() DBL_MIN
#include "matcheck/verify/detail/bounds/screen_row.h"
__kernel void screen(ScreenParameters parameters, __global const real* rows, __global RowVerdict* verdicts) {
  __global const real* const x = rows + 40 * get_global_id(0);
  const RowSums row = {x, x + 8, x + 16, x + 24, x + 32, 0, x[8], 0, 0};
  verdicts[get_global_id(0)] = screen_row(&parameters, &row);
})";

std::vector<RowVerdict> screen_on_device(const ScreenParameters& parameters,
                                         std::vector<Row>& rows) {
  cl_platform_id platform = nullptr;
  cl_device_id device = nullptr;
  clGetPlatformIDs(1, &platform, nullptr);
  clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr);
  const std::shared_ptr<_cl_context> context(
      clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr), clReleaseContext);
  const std::shared_ptr<_cl_command_queue> queue(
      clCreateCommandQueue(context.get(), device, 0, nullptr), clReleaseCommandQueue);
  const char* source = kSource;
  const std::shared_ptr<_cl_program> program(
      clCreateProgramWithSource(context.get(), 1, &source, nullptr, nullptr), clReleaseProgram);
  EXPECT_EQ(clBuildProgram(program.get(), 1, &device, "-I" MATCHECK_SOURCE_DIR "/include", nullptr,
                           nullptr),
            CL_SUCCESS);
  const std::shared_ptr<_cl_kernel> kernel(clCreateKernel(program.get(), "screen", nullptr),
                                           clReleaseKernel);

  std::vector<RowVerdict> verdicts(kRows);
  const std::array<cl_mem, 2> buffers = {
      clCreateBuffer(context.get(), CL_MEM_COPY_HOST_PTR, kRows * sizeof(Row), rows.data(),
                     nullptr),
      clCreateBuffer(context.get(), CL_MEM_WRITE_ONLY, kRows * sizeof(RowVerdict), nullptr,
                     nullptr)};
  clSetKernelArg(kernel.get(), 0, sizeof(parameters), &parameters);
  for (cl_uint index = 0; index < 2; ++index)
    clSetKernelArg(kernel.get(), 1 + index, sizeof(cl_mem), &buffers[index]);
  EXPECT_EQ(clEnqueueNDRangeKernel(queue.get(), kernel.get(), 1, nullptr, &kRows, nullptr, 0,
                                   nullptr, nullptr),
            CL_SUCCESS);
  clEnqueueReadBuffer(queue.get(), buffers[1], CL_TRUE, 0, kRows * sizeof(RowVerdict),
                      verdicts.data(), 0, nullptr, nullptr);
  for (cl_mem buffer : buffers) clReleaseMemObject(buffer);
  return verdicts;
}

TEST(RowTest, GivesTheSameVerdictsOnADevice) {
  const ScreenParameters parameters = {
      {1e-6, 1e-6, 1e-6, 1e-6, 1e-6, 0, 0}, 0, 5.5, 1.0 / 3, 0, 0, 2, 0.5, kGroups};
  RandomStream random(3);
  std::vector<Row> rows(kRows);
  for (Row& row : rows) {
    const double scale = random.pick({1.0, 1e-250, 1e250});
    for (std::size_t g = 0; g < kGroups; ++g) {
      row[1][g] = row[4][g] = scale;
      row[2][g] = scale * random.normal();
      row[3][g] = scale * random.normal();
      row[0][g] = 2 * row[2][g] + 0.5 * row[3][g] + 0.007 * scale * random.normal();
    }
    if (random.one_in(10))
      row[static_cast<std::size_t>(random.below(5))][3] = std::numeric_limits<double>::quiet_NaN();
  }

  const std::vector<RowVerdict> verdicts = screen_on_device(parameters, rows);
  std::array<int, 3> invalid_suspect_and_clear = {};
  for (std::size_t index = 0; index < kRows; ++index) {
    const Row& x = rows[index];
    const RowSums sums = {
        x[0].data(), x[1].data(), x[2].data(), x[3].data(), x[4].data(), nullptr, x[1][0], 0, 0};
    const RowVerdict host = screen_row(&parameters, &sums);
    ++invalid_suspect_and_clear[host.is_valid == 0 ? 0 : host.excesses > 0 ? 1 : 2];
    ASSERT_EQ(verdicts[index].is_valid, host.is_valid) << index;
    if (host.is_valid == 0) continue;
    ASSERT_EQ(verdicts[index].excesses, host.excesses) << index;
    ASSERT_NEAR(verdicts[index].threshold / host.threshold, 1, 1e-12) << index;
  }
  for (const int count : invalid_suspect_and_clear) EXPECT_GT(count, 100);
}

}  // namespace
}  // namespace matcheck::detail
