#include "cuda/known_answer.h"

#include <list>

#include "device/screen_launches.h"
#include "device/workspace.h"
#include "matcheck/core/detail/encode.h"
#include "matcheck/core/detail/float_environment.h"

namespace matcheck::detail {
namespace {

/// Keeps what it sends, so it must live until the stream has been waited for.
class KeepingSender final : public Sender {
 public:
  KeepingSender(Runtime& runtime, Workspace& workspace)
      : runtime_(runtime), workspace_(workspace) {}

  Result<Address> send(std::span<const std::byte> bytes) override {
    Result<Address> place = workspace_.take(std::ssize(bytes));
    if (!place) return place;
    const std::vector<std::byte>& kept = sent_.emplace_back(bytes.begin(), bytes.end());
    MATCHECK_TRY(runtime_.upload(*place, kept.data(), kept.size()));
    return place;
  }

 private:
  Runtime& runtime_;
  Workspace& workspace_;
  std::list<std::vector<std::byte>> sent_;
};

Status place_at(const Result<Address>& address, Matrix& x) {
  x.base = address->base;
  x.offset_bytes = address->offset_bytes;
  return address.status();
}

/// Rows for all four of a lane's, and a depth with whole turns, a whole chunk and part of one left.
constexpr std::int64_t kRows = 3 * kernels::kTensorCoreRowThreads + 3;
constexpr std::int64_t kDepth = std::int64_t{kernels::kTensorCoreDepth} + kernels::kChunk + 3;
constexpr int kGroups = kernels::kChunk;

/// The operands are these integers, times a power of two for each row and line. Checksums of 14
/// bits need both TF32 parts, and the sum of all terms' sizes stays within a float's 24 bits.
constexpr std::int64_t kLargestFactor = 3;
constexpr std::int64_t kLargestChecksum = (1 << 14) - 1;
static_assert(kDepth * kLargestFactor * kLargestChecksum < 1 << 24);

/// Up to `largest` in size, and with no pattern that could hide a swap of rows, lines or columns.
std::int64_t scrambled(std::int64_t row, std::int64_t k, std::int64_t largest) {
  const auto index = static_cast<std::uint32_t>(row * kDepth + k + 1);
  return (index * index * 0x9e3779b1U >> 8) % (2 * largest + 1) - largest;
}

Result<bool> is_exact_for(DType dtype, KernelRuntime& runtime, Workspace& workspace) {
  // One row is subnormal, and one line as well unless their terms would then be rounded: those of
  // bf16 just vanish.
  const bool is_bf16 = dtype == DType::kBF16;
  const double row_unit = is_bf16 ? 0x1p-133 : 0x1p-24;
  const double line_unit = is_bf16 ? 0x1p-148 : 1;
  const auto a = [&](std::int64_t row, std::int64_t k) {
    return static_cast<double>(scrambled(row, k, kLargestFactor)) * (row == 1 ? row_unit : 1);
  };
  const auto table = [&](std::int64_t line, std::int64_t k) {
    if (line == kGroups) return static_cast<double>(k % 5);
    return static_cast<double>(scrambled(kRows + line, k, kLargestChecksum)) *
           (line == 2 ? line_unit : 1);
  };
  ApplyOperands operands(dtype, kRows, kDepth, kGroups);
  for (std::int64_t k = 0; k < kDepth; ++k) {
    for (std::int64_t row = 0; row < kRows; ++row) operands.set_a(row, k, a(row, k));
    for (std::int64_t line = 0; line <= kGroups; ++line)
      operands.set_table(line, k, table(line, k));
  }
  const Result<std::vector<float>> got = run_apply_pass(runtime, operands, workspace);
  if (!got) return got.status();

  auto next = got->begin();
  for (std::int64_t row = 0; row < kRows; ++row) {
    std::array<double, kGroups + kApplyLines> sums = {};
    for (std::int64_t k = 0; k < kDepth; ++k) {
      const double factor = a(row, k);
      for (int g = 0; g < kGroups; ++g) sums[g] += factor * table(g, k);
      sums[kGroups + kTermSquares] += factor * factor * table(kGroups, k);
      sums[kGroups + kRowSquares] += factor * factor;
      sums[kGroups + kRowSize] += std::abs(factor) * kSizeScale;
    }
    for (const double sum : sums) {
      if (*next++ != static_cast<float>(sum)) return false;
    }
  }
  return true;
}

}  // namespace

ApplyOperands::ApplyOperands(DType dtype, std::int64_t rows, std::int64_t depth, int groups)
    : a(Matrix::lines(dtype, rows, depth)),
      table(Matrix::lines(DType::kF32, groups + 1, depth)),
      // The padding is NaN, which no sum may see.
      a_bytes(static_cast<std::size_t>(a.rows * a.row_stride_bytes), std::byte{0xff}),
      table_bytes(static_cast<std::size_t>(table.rows * table.row_stride_bytes), std::byte{0xff}) {}

void ApplyOperands::set_a(std::int64_t row, std::int64_t k, double value) {
  encode(a.dtype, value, a_bytes.data() + row * a.row_stride_bytes + k * a.column_stride_bytes);
}

void ApplyOperands::set_table(std::int64_t line, std::int64_t k, double value) {
  encode(table.dtype, value,
         table_bytes.data() + line * table.row_stride_bytes + k * table.column_stride_bytes);
}

Result<std::vector<float>> run_apply_pass(KernelRuntime& runtime, const ApplyOperands& operands,
                                          Workspace& workspace) {
  const Workspace::Scope scope(workspace);
  KeepingSender sender(runtime, workspace);
  Matrix a = operands.a;
  Matrix table = operands.table;
  Matrix sums = Matrix::dense(DType::kF32, a.rows, table.rows - 1 + kApplyLines);
  std::vector<float> values(static_cast<std::size_t>(sums.rows * sums.columns));
  const auto enqueue = [&]() -> Status {
    MATCHECK_TRY(place_at(sender.send(operands.a_bytes), a));
    MATCHECK_TRY(place_at(sender.send(operands.table_bytes), table));
    MATCHECK_TRY(place_at(workspace.take(sums.rows * sums.row_stride_bytes), sums));
    ScreenLaunches launches(DType::kF32, runtime, workspace);
    launches.add_lone_apply(a, table, sums);
    MATCHECK_TRY(runtime.launch_all(launches, sender));
    return runtime.download(values.data(), Address::of(sums), values.size() * sizeof(float));
  };
  MATCHECK_TRY(runtime.wait_after(enqueue()));
  return values;
}

Result<bool> gives_known_answer(KernelRuntime& runtime, Address memory) {
  const DefaultFloatEnvironment keeps_subnormals;
  Workspace workspace(runtime, memory, kKnownAnswerBytes);
  Result<bool> is_exact = is_exact_for(DType::kBF16, runtime, workspace);
  return is_exact.ok() && *is_exact ? is_exact_for(DType::kF16, runtime, workspace) : is_exact;
}

}  // namespace matcheck::detail
