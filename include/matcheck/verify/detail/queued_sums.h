#pragma once

// The checksums of a whole product on a device, queued without a visit to the host.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "matcheck/backend/detail/queue.h"
#include "matcheck/core/config.h"
#include "matcheck/verify/detail/lower/problem.h"
#include "matcheck/verify/detail/screen/sampler.h"
#include "matcheck/verify/detail/sum/coefficients.h"
#include "matcheck/verify/detail/sum/expected_sums.h"
#include "matcheck/verify/detail/sum/row_sums.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// It holds numbers only, so it can outlive the tensors. Rows count through all batches.
///
/// Without prepared weights the table is derived on the device, where no column is damped: that
/// would take N norms to the host and back.
class QueuedSums {
 public:
  /// A sentinel element: the output and the bias there, and what the device made of A and B.
  struct Sample {
    std::int64_t column;
    double got;
    double bias;
    DotProduct dot;
  };

  QueuedSums(const Problem& problem, const Checksums* prepared, const ProbeOptions& probe) noexcept
      : geometry_(problem.geometry),
        batches_(problem.batch_count()),
        products_per_b_(problem.products_per_b()),
        has_bias_(problem.bias.has_value()),
        bias_rows_(has_bias_ && problem.bias->first.row_stride_bytes == 0 ? 1 : geometry_.m),
        prepared_(prepared),
        probe_(probe),
        sentinels_(Sentinels::of(problem.b.first.dtype, geometry_.n, probe)),
        sampled_rows_(
            sentinels_.count == 0 || geometry_.k == 0 ? 0 : Sampler::rows_to_sample(geometry_.m)),
        sample_step_(sampled_rows_ > 1 ? (geometry_.m - 1) / (sampled_rows_ - 1) : 1) {}

  void divide(Arena& arena) noexcept {
    projector_ =
        prepared_ != nullptr ? prepared_->coefficients : Coefficients(arena, geometry_.n, probe_);
    squared_table_norms_ = arena.take<double>(batches_ / products_per_b_);
    forecast_ = ExpectedSums(arena, rows(), probe_.groups, has_bias_);
    output_ = OutputSums(arena, rows(), probe_.groups);
    const std::int64_t samples = batches_ * sampled_rows_;
    dots_ = arena.take<DotProduct>(samples, sentinels_.count);
    sampled_outputs_ = arena.take<double>(samples, sentinels_.count);
    sampled_biases_ = arena.take<double>(has_bias_ ? samples : 0, sentinels_.count);
  }

  void enqueue(const Problem& problem, Queue& queue) noexcept {
    Session& session = *queue.session();
    const int groups = probe_.groups;
    const ChecksumTable shape = {nullptr, narrowest_sum_dtype(problem.b.first.dtype), geometry_.k,
                                 groups};
    DeviceChecksums resident = prepared_ != nullptr ? prepared_->resident : DeviceChecksums();
    if (prepared_ == nullptr) {
      choose_weights(projector_, problem.b.first, {});
      resident.weights =
          session.upload_coefficients(projector_.weights, geometry_.n, queue.stream());
    }
    for (std::int64_t batch = 0; batch < batches_ && queue.status().ok(); ++batch) {
      const Block block = problem.block(batch);
      if (prepared_ == nullptr && batch % products_per_b_ == 0) {
        resident.table =
            session.encode(block.b, resident.weights, groups,
                           squared_table_norms_ + batch / products_per_b_, queue.stream());
        resident.sentinels = sentinels_.take_columns(block.b);
      }
      const ExpectedSums rows = forecast_.from_row(batch * geometry_.m);
      const std::int64_t first = batch * geometry_.m * groups;
      queue.apply({block.a, shape, rows.sums, rows.term_norms, rows.row_norms, &resident.table});
      queue.project({block.c, nullptr, groups, output_.sums + first, output_.norms + first,
                     &resident.weights});
      if (has_bias_) {
        queue.project({block.bias->take_rows(0, bias_rows_), nullptr, groups, rows.bias_sums,
                       rows.bias_norms, &resident.weights});
      }
      if (sampled_rows_ > 0) enqueue_samples(block, batch, resident.sentinels, queue);
    }
  }

  /// Call it for each batch once the queue has finished, before asking about that batch's rows.
  void open_batch(std::int64_t batch) noexcept {
    if (prepared_ == nullptr) {
      projector_.table_norm = std::sqrt(squared_table_norms_[batch / products_per_b_]);
    }
    if (!has_bias_) return;
    const ExpectedSums rows = forecast_.from_row(batch * geometry_.m);
    if (bias_rows_ == 1) rows.repeat_first_bias(geometry_.m);
    std::fill_n(rows.smallest_biases, geometry_.m, 0.0);
  }

  [[nodiscard]] const Geometry& geometry() const noexcept { return geometry_; }
  [[nodiscard]] const Coefficients& coefficients() const noexcept { return projector_; }
  [[nodiscard]] std::int64_t batches() const noexcept { return batches_; }
  [[nodiscard]] std::int64_t rows() const noexcept { return batches_ * geometry_.m; }
  [[nodiscard]] RowSums row_sums(std::int64_t row, Scalars scalars) const noexcept {
    return {projector_, forecast_, output_, row, scalars};
  }
  /// False if the row's squares left the device's range, so that its norms say nothing.
  [[nodiscard]] bool is_measured(std::int64_t row) const noexcept {
    const std::int64_t first = row * probe_.groups;
    return !is_same(forecast_.row_norms[row], kUnmeasured) &&
           !is_same(output_.norms[first], kUnmeasured) &&
           !(has_bias_ && is_same(forecast_.bias_norms[first], kUnmeasured));
  }

  /// Calls `visit(sample)` for the row's sentinels, if it was sampled.
  template <class Visit>
  void for_each_sample(std::int64_t row, const Visit& visit) const noexcept {
    const std::int64_t from_first = row % geometry_.m - first_sampled_row();
    if (sampled_rows_ == 0 || from_first < 0 || from_first % sample_step_ != 0) return;
    const std::int64_t first =
        (row / geometry_.m * sampled_rows_ + from_first / sample_step_) * sentinels_.count;
    for (std::int64_t index = 0; index < sentinels_.count; ++index) {
      visit(Sample{sentinels_.first + index * sentinels_.step, sampled_outputs_[first + index],
                   has_bias_ ? sampled_biases_[first + index] : 0, dots_[first + index]});
    }
  }

 private:
  /// The samples are evenly spaced and end on the last row.
  [[nodiscard]] std::int64_t first_sampled_row() const noexcept {
    return geometry_.m - 1 - (sampled_rows_ - 1) * sample_step_;
  }

  void enqueue_samples(const Block& block, std::int64_t batch, const Matrix& columns,
                       Queue& queue) const noexcept {
    const auto rows_of = [&](const Matrix& x) {
      return x.take_rows(first_sampled_row(), sampled_rows_, sample_step_);
    };
    const std::int64_t first = batch * sampled_rows_ * sentinels_.count;
    queue.session()->sample({rows_of(block.a), columns, dots_ + first}, queue.stream());
    queue.fetch(sentinels_.take_columns(rows_of(block.c)), sampled_outputs_ + first);
    if (has_bias_)
      queue.fetch(sentinels_.take_columns(rows_of(*block.bias)), sampled_biases_ + first);
  }

  Geometry geometry_;
  std::int64_t batches_;
  std::int64_t products_per_b_;
  bool has_bias_;
  std::int64_t bias_rows_;
  const Checksums* prepared_;
  ProbeOptions probe_;
  Sentinels sentinels_;
  std::int64_t sampled_rows_;
  std::int64_t sample_step_;

  Coefficients projector_;
  double* squared_table_norms_ = nullptr;
  ExpectedSums forecast_;
  OutputSums output_;
  DotProduct* dots_ = nullptr;
  double* sampled_outputs_ = nullptr;
  double* sampled_biases_ = nullptr;
};

}  // namespace matcheck::detail::inline MATCHECK_MODE
