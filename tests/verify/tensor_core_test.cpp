// Dot products recorded on A100 and H100 tensor cores by Faizan A. Khattak and Mantas Mikaitis for
// "Accurate Models of NVIDIA Tensor Cores". A record is f32 a[k], b[k], c and d = a . b + c.

#include <cmath>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "support/checks.h"

namespace matcheck::test {
namespace {

struct Recording {
  std::string name;
  DType dtype;
  Index k;
  Arithmetic arithmetic;

  friend std::ostream& operator<<(std::ostream& out, const Recording& recording) {
    return out << recording.name;
  }
};

class TensorCoreRecords : public testing::TestWithParam<Recording> {};

TEST_P(TensorCoreRecords, PassUnderTheirPresetAndFailWhenDamaged) {
  const auto& [name, dtype, k, arithmetic] = GetParam();
  std::ifstream file(std::filesystem::path(MATCHECK_TENSOR_CORE_RECORDS) / (name + ".f32"),
                     std::ios::binary);
  if (!file) GTEST_SKIP() << "no records; set the CMake variable MATCHECK_TENSOR_CORE_RECORDS";

  const VerifyOptions options = {.arithmetic = arithmetic};
  Tensor record(DType::kF32, 1, 2 * k + 2);
  int count = 0;
  while (file.read(record.data<char>(), std::ssize(record.bytes())) && !HasFailure()) {
    SCOPED_TRACE(count++);
    Inputs inputs = {Tensor(dtype, 1, k), Tensor(dtype, k, 1),
                     Tensor(DType::kF32, 1, 1).fill_with(record.get(0, 2 * k))};
    inputs.a.fill([&](Index, Index index) { return record.get(0, index); });
    inputs.b.fill([&](Index index, Index) { return record.get(0, GetParam().k + index); });
    Tensor d = Tensor(DType::kF32, 1, 1).fill_with(record.get(0, 2 * k + 1));
    expect_correct(inputs, d, options);

    double magnitudes = std::abs(inputs.bias_at(0, 0));
    for (Index index = 0; index < k; ++index) {
      magnitudes += std::abs(inputs.a.get(0, index) * inputs.b.get(index, 0));
    }
    d.add(0, 0, 0.01 * magnitudes);
    EXPECT_THAT(check(inputs, d, Mode::kOneShot, options), fails());
  }
  EXPECT_EQ(count, 5000);
}

TEST(TensorCoreRecordsOfFp8, AreNamedWhereTheyWereNotDeclared) {
  constexpr Index kDepth = 32;
  constexpr Index kProducts = 200;
  std::ifstream file(std::filesystem::path(MATCHECK_TENSOR_CORE_RECORDS) / "h100_e4m3_k32.f32",
                     std::ios::binary);
  if (!file) GTEST_SKIP() << "no records; set the CMake variable MATCHECK_TENSOR_CORE_RECORDS";
  Tensor records(DType::kF32, kProducts, 2 * kDepth + 2);
  ASSERT_TRUE(file.read(records.data<char>(), std::ssize(records.bytes())));
  const auto part = [&](DType dtype, Index first, Index count) {
    return Tensor(dtype, kProducts, count).fill([&](Index i, Index j) {
      return records.get(i, first + j);
    });
  };
  const Tensor a = part(DType::kF8E4M3FN, 0, kDepth);
  const Tensor b = part(DType::kF8E4M3FN, kDepth, kDepth);
  const Tensor c = part(DType::kF32, 2 * kDepth, 1);
  const Tensor d = part(DType::kF32, 2 * kDepth + 1, 1);
  const Operation operation =
      baddbmm(c.reshaped({kProducts, 1, 1}), a.reshaped({kProducts, 1, kDepth}),
              b.reshaped({kProducts, kDepth, 1}));
  const TensorView output = d.reshaped({kProducts, 1, 1});
  EXPECT_EQ(diagnose(verify(operation, output), operation, output).preset, "tensor_core_fp8");
}

INSTANTIATE_TEST_SUITE_P(
    Gpus, TensorCoreRecords,
    testing::Values(Recording{"a100_bf16_k8", DType::kBF16, 8, Arithmetic::tensor_core()},
                    Recording{"a100_fp16_k8", DType::kF16, 8, Arithmetic::tensor_core()},
                    Recording{"a100_tf32_k4", DType::kF32, 4, Arithmetic::tf32()},
                    Recording{"h100_bf16_k16", DType::kBF16, 16, Arithmetic::tensor_core()},
                    Recording{"h100_fp16_k16", DType::kF16, 16, Arithmetic::tensor_core()},
                    Recording{"h100_tf32_k4", DType::kF32, 4, Arithmetic::tf32()},
                    Recording{"h100_e4m3_k32", DType::kF8E4M3FN, 32, Arithmetic::tensor_core_fp8()},
                    Recording{"h100_e5m2_k32", DType::kF8E5M2, 32, Arithmetic::tensor_core_fp8()}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace matcheck::test
