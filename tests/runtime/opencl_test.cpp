// Evidence from a device, and the C interface on one.

#include <CL/cl.h>

#include <cstdlib>
#include <deque>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "matcheck/c_api.h"
#include "matcheck/runtime/detail/evidence.h"
#include "support/checks.h"

namespace matcheck::test {
namespace {

class RuntimeOnOpenCl : public testing::Test {
 protected:
  ~RuntimeOnOpenCl() override { std::filesystem::remove_all(directory); }

  matcheck_tensor upload(const Tensor& x) {
    buffers.emplace_back(clCreateBuffer(cl.get(), CL_MEM_COPY_HOST_PTR, x.bytes().size(),
                                        const_cast<std::byte*>(x.address()), nullptr),
                         clReleaseMemObject);
    const Shape& shape = shapes.emplace_back(Shape{x.rows(), x.columns()});
    matcheck_tensor tensor =
        MATCHECK_TENSOR_INIT(buffers.back().get(), MATCHECK_F32, 2, shape.begin());
    tensor.device = MATCHECK_OPENCL;
    return tensor;
  }

  std::string directory = testing::TempDir() + "matcheck-XXXXXX";
  std::shared_ptr<_cl_context> cl;
  std::vector<std::shared_ptr<_cl_mem>> buffers;
  std::deque<Shape> shapes;
};

TEST_F(RuntimeOnOpenCl, FailuresAreSavedWholeOrFromTheRing) {
  cl_platform_id platform = nullptr;
  cl_device_id device = nullptr;
  clGetPlatformIDs(1, &platform, nullptr);
  ASSERT_EQ(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr), CL_SUCCESS);
  cl = {clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr), clReleaseContext};
  const std::shared_ptr<_cl_command_queue> queue(clCreateCommandQueue(cl.get(), device, 0, nullptr),
                                                 clReleaseCommandQueue);
  matcheck_report report = MATCHECK_REPORT_INIT;
  matcheck_context* context = nullptr;
  EXPECT_EQ(matcheck_opencl_context(nullptr, &context, &report), MATCHECK_ERROR);
  EXPECT_THAT(report.message, testing::StartsWith("matcheck_opencl_context"));
  ASSERT_EQ(matcheck_opencl_context(queue.get(), &context, &report), MATCHECK_PASS);

  Random random{base_seed() + 630};
  Inputs inputs = make_inputs(DType::kF32, {9, 64, 200}, Data::kNormal, random);
  inputs.bias = normal_tensor(DType::kF32, 1, 200, random);
  Tensor y = multiply(inputs, DType::kF32);
  const matcheck_tensor a = upload(inputs.a);
  const matcheck_tensor b = upload(inputs.b);
  const matcheck_tensor bias = upload(*inputs.bias);
  const matcheck_tensor right = upload(y);
  y.add(6, 50, 9);
  const matcheck_tensor wrong = upload(y);
  matcheck_operation product = MATCHECK_OPERATION_INIT(MATCHECK_ADDMM, &a, &b);
  product.bias = &bias;

  matcheck_monitor_options options = MATCHECK_MONITOR_OPTIONS_INIT;
  options.evidence_directory = mkdtemp(directory.data());
  matcheck_monitor* monitor = nullptr;
  matcheck_layer* layer = nullptr;
  ASSERT_EQ(matcheck_monitor_create(&options, &monitor, &report), MATCHECK_PASS);
  ASSERT_EQ(matcheck_monitor_add(monitor, "up", &product, context, &layer, &report), MATCHECK_PASS);
  EXPECT_EQ(matcheck_monitor_check(monitor, layer, &product, &wrong, {}, {}, context, &report),
            MATCHECK_FAIL);
  for (const matcheck_tensor* const output : {&right, &wrong}) {
    EXPECT_EQ(matcheck_monitor_enqueue(monitor, layer, &a, &bias, output, context, &report),
              MATCHECK_QUEUED);
    EXPECT_EQ(matcheck_monitor_submit(monitor, context, &report), MATCHECK_PASS);
    EXPECT_EQ(matcheck_monitor_poll(monitor, /*waits=*/1, context, &report),
              output == &wrong ? MATCHECK_FAIL : MATCHECK_PASS);
  }
  matcheck_monitor_destroy(monitor);
  matcheck_context_destroy(context);

  Context host;
  const Result<detail::Evidence> whole =
      detail::read_evidence(directory + "/up-1.safetensors", host);
  const Result<detail::Evidence> rows =
      detail::read_evidence(directory + "/up-2.safetensors", host);
  ASSERT_TRUE(whole && rows);
  expect_one_finding(detail::replay(*whole, host), {6, 50});
  expect_one_finding(detail::replay(*rows, host), {0, 50});
  EXPECT_THAT(rows->rows, testing::ElementsAre(6));
  EXPECT_TRUE(rows->options.arithmetic->flush_to_zero);
}

TEST(CInterface, HasTheDefaultsOfTheMonitor) {
  const matcheck_monitor_options c = MATCHECK_MONITOR_OPTIONS_INIT;
  const MonitorOptions own;
  EXPECT_EQ(std::tie(c.rate, c.checks_after_failure, c.probes, c.ring_rows, c.max_evidence_files,
                     c.max_evidence_bytes),
            std::tie(own.rate, own.checks_after_failure, own.probes, own.ring_rows,
                     own.max_evidence_files, own.max_evidence_bytes));
}

}  // namespace
}  // namespace matcheck::test
