#include "device/readback.h"

#include <algorithm>

#include "device/results.h"

namespace matcheck::detail {
namespace {

constexpr std::string_view kOutOfRange = "values whose squares leave the device's range";

struct ReadbackDecoder {
  Status operator()(const ProjectJob& job) const {
    for (std::int64_t row = 0; row < job.x.rows; ++row) {
      double* const sums = job.sums + row * job.groups;
      double* const norms = job.norms + row * job.groups;
      if (read_projection({lines, row}, job.groups, sums, norms)) continue;
      const Result<Matrix> x = transfers.download_row(job.x.take_rows(row, 1), kOutOfRange);
      if (!x) return x.status();
      host.project({*x, job.coefficients, job.groups, sums, norms}, stream);
    }
    return {};
  }

  Status operator()(const ApplyJob& job) const {
    for (std::int64_t row = 0; row < job.a.rows; ++row) {
      double* const sums = job.sums + row * job.table.groups;
      if (read_application({lines, row}, job.table.groups, sums, job.term_norms[row],
                           job.row_norms[row])) {
        continue;
      }
      const Result<Matrix> a = transfers.download_row(job.a.take_rows(row, 1), kOutOfRange);
      if (!a) return a.status();
      host.apply({*a, job.table, sums, job.term_norms + row, job.row_norms + row}, stream);
    }
    return {};
  }

  Status operator()(const RecomputeJob& job) const {
    for (std::int64_t index = 0; index < lines.columns; ++index) {
      const RowResults element(lines, index);
      const std::int64_t slot = index / job.b.columns * job.result_stride + index % job.b.columns;
      job.sums[slot] = element[kDotSum];
      job.term_sums[slot] = element[kDotTerms];
      job.partial_sums[slot] = element[kDotPartials];
    }
    return {};
  }

  /// `job` is one segment that the device could not settle.
  [[nodiscard]] Status compare_on_host(const DifferenceJob& job) const {
    constexpr std::string_view kReason = "values that the device's comparison cannot settle";
    const Result<Matrix> output = transfers.download(job.output, kReason);
    if (!output) return output.status();
    const Result<Matrix> reference = transfers.download(job.reference, kReason);
    if (!reference) return reference.status();
    host.difference({*output, *reference, job.rules, job.segment_columns, job.results}, stream);
    return {};
  }

  Status operator()(const DifferenceJob& job) const {
    for (std::int64_t index = 0; index < lines.columns; ++index) {
      if (read_difference({lines, index}, job.rules, job.results[index]) || transfers.is_deferred())
        continue;
      const std::int64_t first = index % job.segments() * job.segment_columns;
      const std::int64_t count = std::min(job.segment_columns, job.output.columns - first);
      const auto segment_of = [&](const Matrix& x) {
        return x.take_rows(index / job.segments(), 1).take_columns(first, count);
      };
      MATCHECK_TRY(compare_on_host({segment_of(job.output), segment_of(job.reference), job.rules,
                                    count, job.results + index}));
    }
    return {};
  }

  Status operator()(const RowDifferenceJob& job) const {
    for (std::int64_t row = 0; row < job.output.rows; ++row) {
      if (read_difference({lines, row}, job.rules, job.result(row)) || transfers.is_deferred())
        continue;
      MATCHECK_TRY(compare_on_host({job.output.take_rows(row, 1), job.reference.take_rows(row, 1),
                                    job.rules, job.output.columns, &job.result(row)}));
    }
    return {};
  }

  Status operator()(const MagnitudeJob& job) const {
    for (std::int64_t row = 0; row < job.x.rows; ++row) {
      job.sums[row] = RowResults(lines, row)[kMagnitudeSum];
      job.maxima[row] = RowResults(lines, row)[kMagnitudeMax];
      if (is_finite(job.sums[row]) || is_nan(job.sums[row]) || !is_finite(job.maxima[row]))
        continue;
      const Result<Matrix> x = transfers.download(job.x.take_rows(row, 1), "a sum that overflowed");
      if (!x) return x.status();
      host.magnitudes({*x, job.sums + row, job.maxima + row}, stream);
    }
    return {};
  }

  Status operator()(const NumberRequest& request) const {
    *request.value = RowResults(lines, 0)[0];
    return {};
  }

  Status operator()(const FetchRequest& request) const {
    if (request.values != nullptr) host.fetch(lines, request.values, stream);
    if (request.bytes != nullptr) host.fetch_bytes(lines, request.bytes, stream);
    return {};
  }

  const Matrix& lines;
  HostTransfers& transfers;
  Backend& host;
  Stream& stream;
};

}  // namespace

Status decode_readback(const PendingReadback& readback, HostTransfers& transfers, Backend& host,
                       Stream& stream) {
  return std::visit(ReadbackDecoder{readback.received, transfers, host, stream}, readback.job);
}

}  // namespace matcheck::detail
