#pragma once

// The screen as one job of a device: it sums, tests the rows, and writes only a few totals and the
// suspects into an entry of a ledger.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "matcheck/core/detail/decode.h"
#include "matcheck/core/detail/text.h"
#include "matcheck/verify/detail/bounds/portable_rules.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/detail/sum/sum_store.h"

namespace matcheck::detail {

/// Divides memory of a device, or its copy on the host. Without memory it only measures.
class DeviceArena {
 public:
  DeviceArena() noexcept = default;
  explicit DeviceArena(const Matrix& memory) noexcept : memory_(memory) {}

  /// Gives a layout its place.
  Matrix take(Matrix layout) noexcept {
    layout.base = memory_.base;
    layout.offset_bytes = memory_.offset_bytes + used_bytes_;
    layout.is_on_host = memory_.is_on_host;
    used_bytes_ += round_up(layout.rows * layout.row_stride_bytes, kAlignment);
    return layout;
  }
  [[nodiscard]] std::int64_t used_bytes() const noexcept { return used_bytes_; }

 private:
  Matrix memory_;
  std::int64_t used_bytes_ = 0;
};

/// The first suspects since it was last emptied, in the order of the calls and their chosen rows.
struct Ring {
  Ring() noexcept = default;
  /// With `copies`, it also holds their rows of A, C and the bias, unchanged.
  Ring(DeviceArena& arena, const Problem& problem, std::int64_t capacity, bool copies) noexcept
      : slots(arena.take(Matrix::dense(DType::kU8, capacity, sizeof(RingSlot)))) {
    const auto rows_of = [&](const BatchedMatrix& x) {
      return arena.take(Matrix::dense(x.first.dtype, capacity, x.first.columns));
    };
    if (!copies) return;
    a = rows_of(problem.a);
    c = rows_of(problem.c);
    if (problem.bias) bias = rows_of(*problem.bias);
  }

  [[nodiscard]] std::int64_t capacity() const noexcept { return slots.rows; }

  Matrix slots;
  /// Each has no rows if it is not kept.
  Matrix a;
  Matrix c;
  Matrix bias;
};

/// The device that checks may be the one that is broken, and that must not read as a pass.
inline Status corrupt_ledger(std::string_view call) noexcept {
  return failure(
      StatusCode::kDeviceError, call,
      "the counts of the device's screen contradict each other; expected a working device");
}

/// An entry of a ledger, as the host reads it.
struct LedgerEntry {
  /// With room for totals of f64.
  static constexpr std::int64_t kBytes =
      round_up(sizeof(LedgerCounts) + sizeof(ScreenTotals), kAlignment);

  static LedgerEntry read(const std::byte* bytes, DType dtype) noexcept {
    LedgerEntry entry = {};
    std::array<double, kScreenValues> values = {};
    static_assert(sizeof(values) == sizeof(ScreenTotals));
    std::memcpy(&entry.counts, bytes, sizeof(LedgerCounts));
    bytes += sizeof(LedgerCounts);
    for (double& value : values) {
      value = read_number(dtype, bytes).real;
      bytes += size_bytes(dtype);
    }
    std::memcpy(&entry.totals, values.data(), sizeof(values));
    return entry;
  }

  /// Whether calls that began with an empty ring can have led here from `before`.
  [[nodiscard]] Status check_follows(std::string_view call, const LedgerCounts& before,
                                     std::int64_t capacity) const noexcept {
    const auto gain = [&](std::int64_t LedgerCounts::*count) {
      return counts.*count < before.*count ? -1 : counts.*count - before.*count;
    };
    const std::int64_t suspect_calls = gain(&LedgerCounts::suspect_calls);
    const std::int64_t suspects = gain(&LedgerCounts::suspect_rows);
    const bool is_possible = 0 <= suspect_calls && suspect_calls <= gain(&LedgerCounts::calls) &&
                             suspect_calls <= suspects && (suspect_calls > 0 || suspects == 0) &&
                             counts.held == std::min(suspects, capacity);
    return is_possible ? Status() : corrupt_ledger(call);
  }

  /// The same for the entry of one job, which must also have a verdict for each row.
  [[nodiscard]] Status check_covers(std::string_view call, std::int64_t rows,
                                    std::int64_t capacity) const noexcept {
    MATCHECK_TRY(check_follows(call, {}, capacity));
    // f32 counts exactly up to 2^24, and beyond that each of a sum's few steps may round.
    const double slack = std::floor(static_cast<double>(rows) * 0x1p-24) * 1024;
    const double missing =
        static_cast<double>(rows) - static_cast<double>(counts.suspect_rows) - totals.cleared;
    return is_within(missing, slack) ? Status() : corrupt_ledger(call);
  }

  LedgerCounts counts;
  ScreenTotals totals;
};

/// What a device derives from one unprepared B, in the forms that it keeps of prepared weights.
struct DerivedChecksums : DeviceChecksums {
  DerivedChecksums(DeviceArena& arena, const Matrix& b, int groups, DType dtype,
                   std::int64_t sentinel_count) noexcept {
    coefficients = arena.take(Matrix::lines(DType::kF32, 1, b.columns));
    // The projection that the table is made from has a line of squares for each group.
    const std::int64_t lines =
        2 * std::int64_t{groups} + ceil_div(groups, ChecksumTable::kBandGroups);
    table = arena.take(Matrix::lines(dtype, lines, b.rows)).take_rows(0, groups + 1);
    sentinels = arena.take(Matrix::dense(b.dtype, sentinel_count, b.rows)).transposed();
    measures = arena.take(Matrix::dense(dtype, 1, sizeof(Measures) / sizeof(double)));
  }

  Matrix measures;
};

struct ScreenTest {
  ScreenRules rules;
  /// LedgerEntry::kBytes bytes.
  Matrix entry;
  Ring ring;
};

/// A row is a suspect unless the rules of bounds/portable/ clear it; src/kernels/verdicts.h is the
/// model. A device may make more rows suspects, such as those whose squares leave its range, since
/// that costs only time. The totals must cover all that it let pass.
struct ScreenJob {
  enum class Kind : std::uint8_t {
    kPrepared,
    /// The device damps `coefficients`, derives the table and tests a few whole rows.
    kUnprepared,
    /// Every element is a sample, and there are no checksums.
    kExhaustive,
  };

  /// A range of the chosen rows of a range of the chosen products.
  struct Part {
    std::int64_t first_row;
    std::int64_t rows;
    std::int64_t first_product;
    std::int64_t products;
  };

  /// Whether one table serves all products.
  [[nodiscard]] bool shares_b() const noexcept {
    return problem.products_per_b() == problem.batch_count();
  }
  /// Where the checksums of a chosen product go, in `memory`. Sentinels are copied only if kept.
  [[nodiscard]] DerivedChecksums derived(Matrix memory, std::int64_t product) const noexcept {
    memory.offset_bytes += shares_b() ? 0 : product * derived_bytes();
    DeviceArena arena(memory);
    return derived(arena);
  }
  [[nodiscard]] std::int64_t derived_bytes() const noexcept {
    DeviceArena measure;
    static_cast<void>(derived(measure));
    return measure.used_bytes();
  }
  [[nodiscard]] DerivedChecksums derived(DeviceArena& arena) const noexcept {
    return {arena, problem.b.first, groups, dtype, keeps_derived ? sentinels.count : 0};
  }

  Kind kind = Kind::kPrepared;
  Problem problem;
  RowChoice choice = {};
  Part part = {};
  /// f32 or f64: of all sums, rules and totals.
  DType dtype = DType::kF32;
  int groups = 1;
  /// Recomputed on the sampled_rows of every Panel::kMaxRows rows.
  Spread sentinels;

  DeviceChecksums prepared;
  /// For kUnprepared: undamped, on the host, and read only during the call.
  const float* coefficients = nullptr;
  bool damps = false;
  bool tests_whole_rows = false;
  /// The derived checksums of all chosen products stay in `kept`.
  bool keeps_derived = false;
  Matrix kept;

  /// The job adds to its entries and rings. Otherwise it ignores what they hold.
  bool accumulates = false;
  /// The choice's turn moves on by the first entry's `calls`, so that replays take other rows.
  bool rotates = false;
  /// The caller's, as in RingSlot and LedgerCounts.
  std::int64_t tag = 0;
  std::int64_t unchecked = 0;
  /// They share the sums.
  std::array<ScreenTest, 2> tests = {};
  std::size_t test_count = 1;
};

}  // namespace matcheck::detail
