#pragma once

// Measures how two tensors differ. What passes is decided in compare_rules.h.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <tuple>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/compare/detail/far_element.h"
#include "matcheck/compare/detail/rows.h"
#include "matcheck/compare/detail/worst_row.h"
#include "matcheck/compare/report.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/decode.h"
#include "matcheck/core/detail/random.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// Whether `left` holds an element that a report should show before any of `right`.
inline bool is_worse(const Difference& left, const Difference& right) noexcept {
  if (left.non_finite > 0 || right.non_finite > 0) return right.non_finite == 0;
  return std::tie(left.largest_outside, left.largest) >
         std::tie(right.largest_outside, right.largest);
}

constexpr bool sets_tolerance(const CompareOptions& options) noexcept {
  return options.tol || options.rtol || options.atol;
}

struct Measurement {
  /// False if a deferred comparison needs another look at the tensors.
  bool is_complete = true;
  double relative_error = 0;
  double row_error = 0;
  std::int64_t row = 0;
  std::int64_t outside = 0;
  std::int64_t non_finite = 0;
  /// Where the worst element lies, overall and in the worst row.
  std::optional<std::int64_t> worst_segment = std::nullopt;
  std::int64_t row_segment = 0;
  /// Only if the options hold no tolerance.
  std::optional<FarElement> far = std::nullopt;
  Bias bias = {};
};

/// Takes the options as the caller gave them. Methods that return an optional return nothing if the
/// queue failed.
class Comparison {
 public:
  Comparison(const RowPair& tensors, const DifferenceRules& rules, const CompareOptions& options,
             Device device, bool is_deferred) noexcept
      : is_deferred_(is_deferred),
        tensors_(tensors),
        rules_(rules),
        options_(options),
        segment_columns_(choose_segment_columns(tensors, device)),
        segments_(ceil_div(tensors.columns(), segment_columns_)),
        panel_rows_(is_deferred ? tensors.rows()
                                : std::min(kPanelSegments / segments_, tensors.rows())) {}

  void divide(Arena& arena) noexcept {
    panel_ = arena.take<Difference>(std::max(panel_rows_ * segments_, kSearchWays));
    sample_ = arena.take<double>(options_.row_scale == RowScale::kMedian ? kSampledRows : 0);
  }

  /// For a deferred comparison, which is one panel. `measure` then reads no tensor.
  void enqueue(Queue& queue) const noexcept { enqueue_rows(queue, 0, tensors_.rows()); }

  [[nodiscard]] std::optional<Measurement> measure(Queue& queue) noexcept {
    std::optional<double> known_floor;
    std::optional<double> known_norm;
    for (;;) {
      Totals totals(known_floor, sample_);
      if (!sets_tolerance(options_)) {
        totals.far.emplace(tensors_.first.first.dtype, tensors_.columns(), options_, rules_.scale,
                           known_norm);
      }
      if (!read_all(queue, totals)) return std::nullopt;
      const double error = totals.errors.rms();
      const double norm = totals.norms.rms();
      if ((totals.has_overflowed || !is_finite(error + totals.norm_sum)) && rules_.scale == 1) {
        if (is_deferred_) return Measurement{.is_complete = false};
        rules_.scale = kHugeDataScale;
        continue;
      }
      const double usual_norm = row_scale(totals);
      const double floor = options_.row_floor * usual_norm;
      if (!totals.worst_row.is_complete() || (totals.far && !totals.far->is_complete())) {
        known_floor = floor;
        known_norm = usual_norm;
        continue;
      }
      const RowError row = totals.worst_row.under(floor);
      Measurement& result = totals.result;
      result.relative_error = relative_to(error, norm);
      result.row_error = row.relative(floor);
      result.row = row.segment / segments_;
      result.row_segment = row.segment;
      if (totals.far) {
        result.far = totals.far->finish(usual_norm);
        result.far->allowed /= rules_.scale;
      }
      return result;
    }
  }

  /// Narrows a segment down to its worst element, which takes a few small jobs and no download.
  [[nodiscard]] std::optional<ComparedElement> locate(Queue& queue, std::int64_t segment,
                                                      const Shape& shape) noexcept {
    const std::int64_t row = segment / segments_;
    std::int64_t first = segment % segments_ * segment_columns_;
    std::int64_t count = std::min(segment_columns_, tensors_.columns() - first);
    const auto part_of = [&](const BatchedMatrix& side) {
      return tensors_.take_rows(side, row, 1).take_columns(first, count);
    };
    while (count > 1) {
      const DifferenceJob job = {part_of(tensors_.first), part_of(tensors_.second), rules_,
                                 ceil_div(count, kSearchWays), panel_};
      queue.difference(job);
      if (!queue.finish()) return std::nullopt;
      const std::int64_t skipped = worst_of(panel_, job.segments()) * job.segment_columns;
      first += skipped;
      count = std::min(job.segment_columns, count - skipped);
    }
    std::array<std::byte, size_bytes(DType::kComplex128)> got = {};
    auto expected = got;
    queue.fetch_bytes(part_of(tensors_.first), got.data());
    queue.fetch_bytes(part_of(tensors_.second), expected.data());
    if (!queue.finish()) return std::nullopt;
    return ComparedElement{unravel(row * tensors_.columns() + first, shape),
                           read_number(tensors_.first.first.dtype, got.data()),
                           read_number(tensors_.second.first.dtype, expected.data())};
  }

 private:
  /// A backend may sum a segment in f32; at this length its norm errs by a few parts in 10^6 at
  /// most.
  static constexpr std::int64_t kSegmentColumns = 4096;
  /// The results held at once: 864 KiB.
  static constexpr std::int64_t kPanelSegments = 12288;
  static constexpr std::int64_t kSampledRows = 4096;
  static constexpr std::int64_t kSearchWays = 64;
  /// Makes room for the sum of 2^60 complex differences, each twice the largest double.
  static constexpr double kHugeDataScale = 0x1p-64;

  struct Totals {
    Totals(std::optional<double> floor, double* sample_storage) noexcept
        : worst_row(floor), sample({sample_storage, kSampledRows}) {}

    WorstRow worst_row;
    std::optional<FarElementSearch> far;
    Reservoir<double> sample;
    RunningNorm errors;
    RunningNorm norms;
    double norm_sum = 0;
    bool has_overflowed = false;
    Difference worst;
    Measurement result;
  };

  /// A device's results are copied to the host, so its segments grow while there are enough of them
  /// to fill it. With 64 threads to a segment, each then sums up to 256 terms, as a SIMD lane does.
  static std::int64_t choose_segment_columns(const RowPair& tensors, Device device) noexcept {
    constexpr std::int64_t kEnoughSegments = 4096;
    const std::int64_t segments = tensors.rows() * (tensors.columns() / kSegmentColumns);
    const std::int64_t growth = device.kind == DeviceKind::kCpu
                                    ? 1
                                    : std::clamp<std::int64_t>(segments / kEnoughSegments, 1, 4);
    return round_up(ceil_div(tensors.columns(), kPanelSegments), growth * kSegmentColumns);
  }

  static std::int64_t worst_of(const Difference* parts, std::int64_t count) noexcept {
    return std::min_element(parts, parts + count, is_worse) - parts;
  }

  void enqueue_rows(Queue& queue, std::int64_t first, std::int64_t end) const noexcept {
    const std::int64_t per_batch = tensors_.rows_per_batch();
    for (std::int64_t row = first, count = 0; row < end; row += count) {
      count = std::min(end - row, per_batch - row % per_batch);
      queue.difference({tensors_.take_rows(tensors_.first, row, count),
                        tensors_.take_rows(tensors_.second, row, count), rules_, segment_columns_,
                        panel_ + (row - first) * segments_});
    }
  }

  [[nodiscard]] bool read_all(Queue& queue, Totals& totals) const noexcept {
    for (std::int64_t first = 0; first < tensors_.rows(); first += panel_rows_) {
      const std::int64_t end = std::min(first + panel_rows_, tensors_.rows());
      if (!is_deferred_) enqueue_rows(queue, first, end);
      if (!queue.finish()) return false;
      for (std::int64_t row = first; row < end; ++row) {
        add_row(panel_ + (row - first) * segments_, row * segments_, totals);
      }
      queue.count_judged((end - first) * tensors_.columns());
    }
    return true;
  }

  void add_row(const Difference* parts, std::int64_t first_segment, Totals& totals) const noexcept {
    double peak = 0;
    const auto count = [&](const Difference& part) {
      peak = std::max(peak, part.peak);
      totals.result.bias += part.bias;
      if (part.norm < 0) totals.result.is_complete = false;
      totals.result.outside += part.outside;
      totals.result.non_finite += part.non_finite;
      if (!is_finite(part.norm + part.reference_norm)) totals.has_overflowed = true;
    };
    RowError row = {parts->norm, parts->reference_norm, first_segment};
    if (segments_ == 1) {
      count(*parts);
    } else {
      RunningNorm errors;
      RunningNorm norms;
      std::for_each(parts, parts + segments_, [&](const Difference& part) {
        count(part);
        errors.add(part.norm);
        norms.add(part.reference_norm);
      });
      row = {errors.rms(), norms.rms(), first_segment + worst_of(parts, segments_)};
      if (!is_finite(row.error + row.norm)) totals.has_overflowed = true;
    }

    const Difference& worst = parts[row.segment - first_segment];
    if (totals.far) totals.far->add({worst.largest, row.norm, row.segment}, peak);
    if (is_worse(worst, totals.worst)) {
      totals.worst = worst;
      totals.result.worst_segment = row.segment;
    }
    totals.errors.add(row.error);
    totals.norms.add(row.norm);
    totals.norm_sum += row.norm;
    if (options_.row_scale == RowScale::kMedian && row.norm > 0) totals.sample.offer(row.norm);
    totals.worst_row.add(row);
  }

  [[nodiscard]] double row_scale(const Totals& totals) const noexcept {
    if (options_.row_scale == RowScale::kMean) {
      return totals.norm_sum / static_cast<double>(tensors_.rows());
    }
    const std::span<double> norms = totals.sample.items();
    if (norms.empty()) return 0;
    const auto median = norms.begin() + (std::ssize(norms) - 1) / 2;
    std::nth_element(norms.begin(), median, norms.end());
    return *median;
  }

  bool is_deferred_;
  RowPair tensors_;
  DifferenceRules rules_;
  CompareOptions options_;
  std::int64_t segment_columns_;
  std::int64_t segments_;
  std::int64_t panel_rows_;
  Difference* panel_ = nullptr;
  double* sample_ = nullptr;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
