// The matrix unit.

#include <algorithm>
#include <utility>

#include "executors.h"

namespace stand_in {
namespace {

enum MathType : std::int8_t { kKeepDtype, kAllowLessPrecision, kUseFp16 };

/// A transposed matrix is read as it lies. Any other strided one is copied first.
std::vector<float> load_factor(const Tensor& x, int dtype) {
  Tensor turned = x;
  std::swap(turned.shape[0], turned.shape[1]);
  std::swap(turned.strides[0], turned.strides[1]);
  std::vector<float> values = load<float>(x, x.shape);
  if (!is_contiguous(x) && is_contiguous(turned))
    panel().bytes_moved -= 2 * count_of(x.shape) * item_bytes(x.dtype);
  if (dtype == x.dtype) return values;
  for (float& value : values) value = rounded_to(dtype, value);
  return values;
}

void multiply(const Tensor& left, const Tensor& right, const Tensor& result, int factor_dtype,
              int sum_dtype) {
  const std::vector<float> rows = load_factor(left, factor_dtype);
  const std::vector<float> columns = load_factor(right, factor_dtype);
  const auto k = static_cast<std::size_t>(right.shape[0]);
  const auto n = static_cast<std::size_t>(right.shape[1]);
  std::vector<float> sums(rows.size() / k * n);
  for (std::size_t index = 0; index < rows.size(); ++index) {
    float* const row = &sums[index / k * n];
    const float* const terms = &columns[index % k * n];
    const float factor = rows[index];
    for (std::size_t j = 0; j < n; ++j) row[j] += factor * terms[j];
  }
  sums.front() += panel().matrix_unit_error;
  if (sum_dtype != kFloat) {
    for (float& sum : sums) sum = rounded_to(sum_dtype, sum);
  }
  store(sums, result);
}

/// The first generation casts f32 factors to f16. On later chips kUseFp16 does, and the result too.
Computation product_of(const Tensor* a, const Tensor* b, const Tensor* out, std::int8_t math) {
  const Tensor& left = known(a);
  const Tensor& right = known(b);
  const Tensor& result = known(out);
  demand(left.shape.size() == 2 && right.shape.size() == 2 && left.shape[1] == right.shape[0] &&
             result.shape == Extents{left.shape[0], right.shape[1]},
         "the stand-in multiplies two matrices that fit");
  demand(left.dtype == right.dtype && (result.dtype == left.dtype || result.dtype == kFloat),
         "the factors must have one dtype, and the output that or f32");
  const bool is_f32 = left.dtype == kFloat;
  const bool casts =
      is_f32 && (math == kUseFp16 || (math == kAllowLessPrecision && is_first_generation()));
  demand(!is_f32 || casts || !is_first_generation(), "this chip multiplies f32 only in f16");
  demand(!is_f32 || casts || math == kKeepDtype, "the stand-in has no HF32");
  int sum_dtype = casts && !is_first_generation() ? kFloat16 : kFloat;
  if (left.dtype != result.dtype) {
    const WideOutput wide =
        left.dtype == kBf16 ? panel().wide_output_of_bf16 : panel().wide_output_of_f16;
    if (wide == WideOutput::kRefused)
      throw Refusal{"EZ1001: the output must have the inputs' dtype"};
    if (wide == WideOutput::kRoundedFirst || left.shape[1] == 1) sum_dtype = left.dtype;
  }
  ++panel().matrix_products;
  return [left, right, result, factor_dtype = casts ? kFloat16 : left.dtype, sum_dtype] {
    multiply(left, right, result, factor_dtype, sum_dtype);
  };
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): Huawei chooses these names.
extern "C" {

int aclnnMmGetWorkspaceSize(const Tensor* a, const Tensor* b, Tensor* out, std::int8_t math,
                            std::uint64_t* bytes, Executor** executor) {
  return plan(__func__, {a, b}, {out}, bytes, executor,
              [&] { return product_of(a, b, out, math); });
}
MATCHECK_SECOND_PHASE(aclnnMm)

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace stand_in
