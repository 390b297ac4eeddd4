#pragma once

// Judges suspects from the copies of their rows that a device has put in a ring, after the tensors
// themselves were reused.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>
#include <string_view>

#include "matcheck/core/config.h"
#include "matcheck/verify/detail/panel_check.h"
#include "matcheck/verify/detail/screen/screen_job.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The slots of a ring that are in use, on the host.
class RingCopy {
 public:
  /// `problem` tells the layout of the ring, and B.
  Status download(std::string_view call, const Problem& problem, const Ring& ring,
                  std::int64_t held, Queue& queue, const Context& context) noexcept {
    MATCHECK_TRY(make_room(call, problem, held, context));
    for (const auto part : {&Ring::slots, &Ring::a, &Ring::c, &Ring::bias}) {
      if ((copy_.*part).rows > 0)
        queue.fetch_bytes((ring.*part).take_rows(0, held), address(copy_.*part, 0));
    }
    return queue.finish() ? Status() : queue.status();
  }

  /// The same from tensors that are still there.
  Status gather(std::string_view call, const Problem& problem, std::span<const RingSlot> slots,
                Queue& queue, const Context& context) noexcept {
    MATCHECK_TRY(make_room(call, problem, std::ssize(slots), context));
    std::memcpy(address(copy_.slots, 0), slots.data(), slots.size_bytes());
    const std::int64_t m = problem.geometry.m;
    for (std::int64_t index = 0; index < std::ssize(slots); ++index) {
      const std::int64_t row = slot(index).row;
      const Block block = problem.block(row / m).take_rows(row % m, 1);
      queue.fetch_bytes(block.a, address(copy_.a, index));
      queue.fetch_bytes(block.c, address(copy_.c, index));
      if (block.bias) queue.fetch_bytes(*block.bias, address(copy_.bias, index));
    }
    return queue.finish() ? Status() : queue.status();
  }

  [[nodiscard]] RingSlot slot(std::int64_t index) const noexcept {
    RingSlot slot = {};
    std::memcpy(&slot, copy_.slots.at(index, 0), sizeof(slot));
    return slot;
  }

  /// Adds some rows of one call to its report, and concludes that. They are recomputed while the
  /// weights and the budget are there.
  Status judge(std::int64_t first, std::int64_t end, std::string_view call,
               const OperandState& weights, const Plan& plan, VerifyOptions options, Queue& queue,
               Context& context, Report& report, std::int64_t first_position = 0) noexcept {
    const std::int64_t n = row_.geometry.n;
    const double rms_of_cleared_rows = report.output_rms;
    options.row_share = 1;
    for (std::int64_t index = first; index < end && !has_ended(report); ++index) {
      row_.a.first = copy_.a.take_rows(index, 1);
      row_.c.first = copy_.c.take_rows(index, 1);
      if (copy_.bias.rows > 0) row_.bias = BatchedMatrix{copy_.bias.take_rows(index, 1)};
      const bool recomputes =
          !weights.detached && options.max_recomputed_elements - report.recomputed_elements >= n;
      options.depth = recomputes ? Depth::kExhaustive : Depth::kScreen;
      MATCHECK_TRY(check_in_panels({call, row_, weights, plan, options, choose_rows(1, 1, options),
                                    first_position + slot(index).row * n},
                                   queue, context, report));
    }
    if (rms_of_cleared_rows > 0) report.output_rms = rms_of_cleared_rows;
    return {};
  }

  [[nodiscard]] const Ring& copies() const noexcept { return copy_; }
  /// For B.
  [[nodiscard]] Problem& problem() noexcept { return row_; }

 private:
  Status make_room(std::string_view call, const Problem& problem, std::int64_t rows,
                   const Context& context) noexcept {
    DeviceArena measure;
    static_cast<void>(Ring(measure, problem, rows, /*copies=*/true));
    const auto bytes = static_cast<std::size_t>(measure.used_bytes());
    memory_ = SharedBlock(context.options().allocator, bytes);
    if (!memory_) return out_of_memory(call, "suspect rows", bytes);
    DeviceArena arena({.base = memory_.data(), .is_on_host = true});
    copy_ = Ring(arena, problem, rows, /*copies=*/true);
    row_ = {.geometry = {.n = problem.geometry.n, .k = problem.geometry.k}, .b = {problem.b.first}};
    return {};
  }

  [[nodiscard]] std::byte* address(const Matrix& part, std::int64_t row) const noexcept {
    return memory_.data() + part.offset_bytes + row * part.row_stride_bytes;
  }

  SharedBlock memory_;
  Ring copy_;
  Problem row_;
};

/// Makes the checksums that a device derived for a chosen product stand in for detached weights.
/// They stay empty if they left the device's range.
MATCHECK_RARE inline Status adopt_derived(std::string_view call, const ScreenJob& job,
                                          const Coefficients& undamped, std::int64_t product,
                                          Queue& queue, Context& context,
                                          OperandState& weights) noexcept {
  const DerivedChecksums derived = job.derived(job.kept, product);
  const Matrix& b = job.problem.b.first;
  PreparedChecksums* home = nullptr;
  Checksums checksums;
  std::byte* sentinel_bytes = nullptr;
  Matrix sentinels = derived.sentinels.transposed();
  Result<SharedBlock> block = divide_new_block(call, context, [&](Arena& arena) {
    home = arena.take<PreparedChecksums>(1);
    checksums = Checksums(arena, b.dtype, b.rows, b.columns, undamped.options);
    sentinel_bytes = arena.take<std::byte>(sentinels.rows, sentinels.row_stride_bytes);
  });
  if (!block) return block.status();
  Encoder::Scratch scratch;
  double* lines = nullptr;
  MATCHECK_TRY(divide_scratch(call, context, [&](Arena& arena) {
    scratch = Encoder::Scratch(arena, b.rows, b.columns, job.groups);
    lines = arena.take<double>(job.groups + 1, b.rows);
  }));
  Coefficients& coefficients = checksums.coefficients;
  std::fill_n(coefficients.values, round_up(b.columns, kCoefficientPadding), 0.0F);
  Measures measures = {};
  queue.fetch_bytes(derived.coefficients, reinterpret_cast<std::byte*>(coefficients.values));
  for (int line = 0; line <= job.groups; ++line)
    queue.fetch(derived.table.take_rows(line, 1), lines + line * b.rows);
  queue.fetch_bytes(sentinels, sentinel_bytes);
  queue.fetch(derived.measures, reinterpret_cast<double*>(&measures));
  if (!queue.finish()) return queue.status();
  weights.checksums = {};
  if (measures.is_in_range == 0) return {};

  measure_coefficients(coefficients);
  coefficients.bits = undamped.bits;
  coefficients.column_norm = measures.column_norm;
  for (std::int64_t k = 0; k < b.rows; ++k) {
    for (int g = 0; g < job.groups; ++g) {
      scratch.sums[k * job.groups + g] = lines[g * b.rows + k];
      scratch.norms[k * job.groups + g] = std::sqrt(lines[job.groups * b.rows + k]);
    }
  }
  Encoder::store_table({b, coefficients.values, job.groups, scratch.sums, scratch.norms},
                       checksums);
  PreparedChecksums& prepared = *new (home) PreparedChecksums();
  static_cast<Checksums&>(prepared) = checksums;
  sentinels.base = sentinel_bytes;
  sentinels.offset_bytes = 0;
  sentinels.is_on_host = true;
  prepared.sentinels = sentinels.transposed();
  weights.checksums = *std::move(block);
  return {};
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
