#include "ascend/known_answer.h"

#include <vector>

#include "ascend/matrix_sums.h"
#include "matcheck/core/detail/random.h"

namespace matcheck::detail::cann {
namespace {

constexpr std::int64_t kTrialRows = 40;
constexpr std::int64_t kTrialColumns = 72;
constexpr int kTrialGroups = 4;
static_assert(kKnownAnswerValues == 2 * kTrialRows * kTrialGroups);

/// -1, 0 or 1 times a power of two up to 8.
float trial_element(std::int64_t row, std::int64_t column) {
  const std::uint64_t bits =
      random_bits(1, static_cast<std::uint64_t>(row * kTrialColumns + column));
  return (static_cast<float>(bits % 3) - 1) * static_cast<float>(1U << (bits >> 62U));
}

/// With 21 significant bits, it needs all three parts of a bf16 and two of an f16.
float trial_coefficient(std::int64_t column) {
  return 1 +
         static_cast<float>(random_bits(2, static_cast<std::uint64_t>(column)) >> 46U) * 0x1p-20F;
}

Array trial_constants(Program& program, const std::vector<float>& values, std::int64_t rows) {
  return program.reshaped(program.constants(DType::kF32, std::as_bytes(std::span(values))),
                          {1, rows, kTrialColumns});
}

}  // namespace

void record_known_answer(Program& program, DType dtype, Address results) {
  std::vector<float> elements;
  std::vector<float> coefficients;
  for (std::int64_t index = 0; index < kTrialRows * kTrialColumns; ++index) {
    elements.push_back(trial_element(index / kTrialColumns, index % kTrialColumns));
    if (index < kTrialColumns) coefficients.push_back(trial_coefficient(index));
  }
  const Projection projection = project_on_matrix_unit(
      program.cast(trial_constants(program, elements, kTrialRows), dtype),
      {Real(trial_constants(program, coefficients, 1)), /*may_be_damped=*/false}, kTrialGroups);
  const Array lines = program.external(results, DType::kF32, {2, kTrialGroups, kTrialRows});
  program.write(cut(lines, 0, 0, 1), projection.sums);
  program.write(cut(lines, 0, 1, 1), projection.largest_element);
}

bool is_known_answer(std::span<const float, kKnownAnswerValues> results) {
  // Twice the f32 unit, for a sum that truncates, at each of a group's 18 terms and 3 parts. The
  // unit of an f16 is 195 times as large.
  constexpr double kTolerance = 21 * 0x1p-23;
  bool is_right = true;
  for (std::int64_t row = 0; row < kTrialRows; ++row) {
    double largest_norm = 0;
    for (int g = 0; g < kTrialGroups; ++g) {
      double sum = 0;
      double size = 0;
      double squares = 0;
      for (std::int64_t column = g; column < kTrialColumns; column += kTrialGroups) {
        const double element = trial_element(row, column);
        sum += element * trial_coefficient(column);
        size += std::abs(element * trial_coefficient(column));
        squares += element * element;
      }
      is_right &= is_within(results.begin()[g * kTrialRows + row] - sum, kTolerance * size);
      largest_norm = std::max(largest_norm, std::sqrt(squares));
    }
    is_right &= is_within(results.begin()[kTrialGroups * kTrialRows + row] - largest_norm,
                          kTolerance * largest_norm);
  }
  return is_right;
}

}  // namespace matcheck::detail::cann
