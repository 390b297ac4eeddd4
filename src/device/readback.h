#pragma once

// Jobs whose results are on their way to the host.

#include <cstddef>
#include <variant>

#include "device/host_transfers.h"
#include "matcheck/backend/detail/backend.h"

namespace matcheck::detail {

struct NumberRequest {
  double* value;
};
/// One of the two is set.
struct FetchRequest {
  double* values;
  std::byte* bytes;
};

struct PendingReadback {
  /// In host memory.
  Matrix received;
  std::variant<ProjectJob, ApplyJob, RecomputeJob, DifferenceJob, RowDifferenceJob, MagnitudeJob,
               NumberRequest, FetchRequest>
      job;
};

/// Writes the job's results. Rows that the device could not settle are redone by `host`.
Status decode_readback(const PendingReadback& readback, HostTransfers& transfers, Backend& host,
                       Stream& stream);

}  // namespace matcheck::detail
