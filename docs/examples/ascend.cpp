// Multiplies two matrices on an Ascend card and verifies the product. Then it spoils one element,
// which the check locates.
//
// Link matcheck::ascend, and from CANN: ascendcl, nnopbase and opapi.

#include <acl/acl.h>
#include <aclnn/aclnn_base.h>
#include <aclnnop/aclnn_mm.h>
#include <matcheck/backend/ascend.h>
#include <matcheck/matcheck.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <random>
#include <vector>

namespace mc = matcheck;

namespace {

constexpr std::int32_t kDevice = 0;
constexpr std::int64_t kM = 64;
constexpr std::int64_t kK = 256;
constexpr std::int64_t kN = 384;

void must(int code, const char* call) {
  if (code == ACL_SUCCESS) return;
  const char* const message = aclGetRecentErrMsg();
  std::cerr << call << " failed with " << code << ": " << (message != nullptr ? message : "")
            << '\n';
  std::exit(EXIT_FAILURE);
}
#define MUST(call) must(call, #call)

template <class T>
T value_of(mc::Result<T> result) {
  if (result) return *std::move(result);
  std::cerr << mc::to_string(result.status()) << '\n';
  std::exit(EXIT_FAILURE);
}

using DeviceMemory = std::unique_ptr<void, decltype(&aclrtFree)>;

DeviceMemory allocate(std::size_t bytes) {
  void* memory = nullptr;
  if (bytes > 0) MUST(aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  return {memory, aclrtFree};
}

/// A row-major f16 matrix on the card.
class DeviceMatrix {
 public:
  DeviceMatrix(std::int64_t rows, std::int64_t columns)
      : shape_{rows, columns}, memory_(allocate(count() * sizeof(aclFloat16))) {
    const std::array<std::int64_t, 2> strides = {columns, 1};
    tensor_.reset(aclCreateTensor(shape_.data(), shape_.size(), ACL_FLOAT16, strides.data(), 0,
                                  ACL_FORMAT_ND, shape_.data(), shape_.size(), memory_.get()));
    must(tensor_ ? ACL_SUCCESS : -1, "aclCreateTensor");
  }

  [[nodiscard]] aclTensor* tensor() const { return tensor_.get(); }
  /// CANN 8.5 and later can tell the address, so there the third argument may be left out.
  [[nodiscard]] mc::TensorView view(const mc::Context& context) const {
    return value_of(mc::ascend_view(tensor(), context, memory_.get()));
  }

  void randomize(std::mt19937& random) {
    std::normal_distribution<float> normal;
    std::vector<aclFloat16> values(count());
    for (aclFloat16& value : values) value = aclFloatToFloat16(normal(random));
    write(0, values);
  }

  void set(std::int64_t row, std::int64_t column, float value) {
    write(row * shape_[1] + column, {aclFloatToFloat16(value)});
  }

 private:
  [[nodiscard]] std::size_t count() const {
    return static_cast<std::size_t>(shape_[0] * shape_[1]);
  }

  void write(std::int64_t first, const std::vector<aclFloat16>& values) {
    const std::size_t bytes = values.size() * sizeof(aclFloat16);
    MUST(aclrtMemcpy(static_cast<aclFloat16*>(memory_.get()) + first, bytes, values.data(), bytes,
                     ACL_MEMCPY_HOST_TO_DEVICE));
  }

  std::array<std::int64_t, 2> shape_;
  DeviceMemory memory_;
  std::unique_ptr<aclTensor, decltype(&aclDestroyTensor)> tensor_ = {nullptr, aclDestroyTensor};
};

/// Queues c = a * b. The workspace that comes back must live until that has run.
DeviceMemory multiply(const DeviceMatrix& a, const DeviceMatrix& b, DeviceMatrix& c,
                      aclrtStream stream) {
  constexpr std::int8_t kKeepDtype = 0;
  std::uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  MUST(aclnnMmGetWorkspaceSize(a.tensor(), b.tensor(), c.tensor(), kKeepDtype, &bytes, &executor));
  DeviceMemory workspace = allocate(bytes);
  MUST(aclnnMm(workspace.get(), bytes, executor, stream));
  return workspace;
}

bool run_layer(aclrtStream stream) {
  std::mt19937 random(1);
  DeviceMatrix x(kM, kK);
  DeviceMatrix w(kK, kN);
  DeviceMatrix y(kM, kN);
  x.randomize(random);
  w.randomize(random);

  // Once for each stream, and once for each layer.
  mc::Context context = value_of(mc::ascend_context({.stream = stream}));
  const mc::PreparedWeights weights = value_of(mc::prepare_mm(w.view(context), {}, context));
  const mc::Operation product = mc::mm(x.view(context), weights);

  // The check follows the product on the stream, and waits for both.
  const DeviceMemory workspace = multiply(x, w, y, stream);
  const mc::Report honest = mc::verify(product, y.view(context), {}, context);
  std::cout << mc::to_string(honest) << '\n';

  y.set(41, 207, 1000);
  const mc::Report faulty = mc::verify(product, y.view(context), {}, context);
  std::cout << mc::to_string(faulty) << '\n';

  MUST(aclrtSynchronizeStream(stream));
  return honest.ok() && faulty.finding_count == 1 && faulty.findings[0].index == mc::Shape{41, 207};
}

}  // namespace

int main() {
  MUST(aclInit(nullptr));
  MUST(aclnnInit(nullptr));
  MUST(aclrtSetDevice(kDevice));
  aclrtStream stream = nullptr;
  MUST(aclrtCreateStream(&stream));

  // The context and the prepared weights hold device memory, so they must end before the device.
  const bool is_as_expected = run_layer(stream);

  MUST(aclrtDestroyStream(stream));
  MUST(aclrtResetDevice(kDevice));
  MUST(aclnnFinalize());
  MUST(aclFinalize());
  return is_as_expected ? EXIT_SUCCESS : EXIT_FAILURE;
}
