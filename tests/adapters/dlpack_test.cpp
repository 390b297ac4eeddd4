#include "matcheck/adapters/dlpack.h"

#include <array>
#include <cstdint>

#include "support/checks.h"

namespace matcheck::test {
namespace {

class Dlpack : public testing::Test {
 protected:
  std::array<float, 7> values = {9, 1, 2, 3, 4, 5, 6};
  std::array<std::int64_t, 2> shape = {2, 3};
  DLTensor tensor = {values.data(), {kDLCPU, 0},  2, {kDLFloat, 32, 1}, shape.data(),
                     nullptr,       sizeof(float)};
};

TEST_F(Dlpack, HonoursTheOffsetAndNullOrGivenStrides) {
  EXPECT_THAT(*from_dlpack(tensor), IsCloseTo(view(&values[1], {2, 3}), {.tol = 0}));
  std::array<std::int64_t, 2> strides = {1, 2};
  tensor.strides = strides.data();
  const DLManagedTensor managed = {tensor, nullptr, [](DLManagedTensor*) { ADD_FAILURE(); }};
  EXPECT_THAT(*from_dlpack(managed), IsCloseTo(view(&values[1], {2, 3}, {1, 2}), {.tol = 0}));
  tensor.ndim = 0;
  tensor.shape = tensor.strides = nullptr;
  EXPECT_EQ(*asum(*from_dlpack(tensor)), 1);
}

TEST_F(Dlpack, KnowsTheDTypesOfLaterVersions) {
  using Entry = std::pair<DLDataType, DType>;
  for (const auto& [type, dtype] :
       {Entry({6, 8, 1}, DType::kBool), Entry({10, 8, 1}, DType::kF8E4M3FN),
        Entry({12, 8, 1}, DType::kF8E5M2), Entry({kDLBfloat, 16, 1}, DType::kBF16),
        Entry({kDLFloat, 16, 1}, DType::kF16), Entry({kDLInt, 64, 1}, DType::kI64),
        Entry({11, 8, 1}, DType::kF8E4M3FNUZ), Entry({13, 8, 1}, DType::kF8E5M2FNUZ),
        Entry({kDLUInt, 8, 1}, DType::kU8), Entry({kDLComplex, 64, 1}, DType::kComplex64)}) {
    tensor.dtype = type;
    EXPECT_EQ(from_dlpack(tensor)->dtype, dtype);
  }
  for (const DLDataType type :
       {DLDataType{kDLUInt, 32, 1}, {kDLFloat, 32, 4}, {14, 8, 1}, {17, 4, 1}}) {
    tensor.dtype = type;
    EXPECT_THAT(from_dlpack(tensor).status(),
                is_refused(StatusCode::kUnsupported, "from_dlpack", "dtype"));
  }
}

TEST_F(Dlpack, TakesTheExtensionDeviceOnlyWhenToldWhatItIs) {
  tensor.device = {kDLCUDA, 3};
  EXPECT_EQ(from_dlpack(tensor)->device, (Device{DeviceKind::kCuda, 3}));
  tensor.device = {kDLCUDAHost, 3};
  EXPECT_EQ(from_dlpack(tensor)->device, Device{});
  tensor.device = {kDLExtDev, 1};
  EXPECT_THAT(from_dlpack(tensor).status(),
              is_refused(StatusCode::kUnsupported, "extension_device"));
  EXPECT_EQ(from_dlpack(tensor, {DeviceKind::kAscend})->device, (Device{DeviceKind::kAscend, 1}));
}

TEST_F(Dlpack, KnowsAscendsOwnDeviceType) {
  constexpr std::int32_t kAscend = 21;  // The installed header may lack kDLAscend.
  std::memcpy(&tensor.device.device_type, &kAscend, sizeof(kAscend));
  tensor.device.device_id = 2;
  EXPECT_EQ(from_dlpack(tensor)->device, (Device{DeviceKind::kAscend, 2}));
}

TEST_F(Dlpack, AMalformedTensorNeverPasses) {
  for (const int ndim : {-1, 9}) {
    tensor.ndim = ndim;
    EXPECT_THAT(from_dlpack(tensor).status(), is_invalid("ndim"));
    EXPECT_THAT(compare(*from_dlpack(tensor), *from_dlpack(tensor)), has_verdict(Verdict::kError));
  }
}

#ifdef DLPACK_MAJOR_VERSION
TEST_F(Dlpack, RefusesAnotherMajorVersion) {
  DLManagedTensorVersioned managed = {{DLPACK_MAJOR_VERSION, 99}, nullptr, nullptr, 0, tensor};
  EXPECT_EQ(from_dlpack(managed)->shape, (Shape{2, 3}));
  ++managed.version.major;
  EXPECT_THAT(from_dlpack(managed).status(), is_refused(StatusCode::kUnsupported, "major version"));
}
#endif

}  // namespace
}  // namespace matcheck::test
