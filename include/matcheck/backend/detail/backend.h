#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "matcheck/backend/detail/host_kernels.h"
#include "matcheck/core/detail/progress.h"
#include "matcheck/core/parallel_for.h"
#include "matcheck/core/status.h"

namespace matcheck::detail {

/// Where a host backend makes the tiles of matrices that are not in memory.
struct TileScratch {
  /// 256 KiB, which stays in the second-level cache.
  static constexpr std::int64_t kValues = 1 << 16;
  /// Each line of codes costs a cache miss and some divisions, so tiles are few lines, and long.
  static constexpr std::int64_t kLines = 32;
  static constexpr std::int64_t kLineLength = kValues / kLines;
  /// Memory feeds about this many threads.
  static constexpr int kMostSlots = 8;

  TileScratch() noexcept = default;
  /// With `gathered`, the dtype of any patches, there is room for threads and for whole vectors of
  /// rows, unless the rows are very long.
  TileScratch(Arena& arena, std::int64_t k, int groups,
              std::optional<DType> gathered = std::nullopt) noexcept
      : slots(gathered && k <= kValues / 4 ? kMostSlots : 1),
        slot_values(std::max(kValues, slots > 1 ? k * Matrix::kLinePadding : k)),
        slot_bytes(slot_values * size_bytes(gathered == DType::kF64 ? DType::kF64 : DType::kF32)),
        values(arena.take<std::byte>(slots, slot_bytes)),
        shifts(slots > 1 ? arena.take<std::int64_t>(k) : nullptr),
        sums(arena.take<double>(std::max(kLineLength, kLines * groups))),
        norms(arena.take<double>(std::max(kLineLength, kLines * groups))) {}

  /// Each holds one tile.
  int slots = 0;
  std::int64_t slot_values = 0;
  std::int64_t slot_bytes = 0;
  std::byte* values = nullptr;
  /// Null, or room for an ApplyJob's `column_shifts`.
  std::int64_t* shifts = nullptr;
  double* sums = nullptr;
  double* norms = nullptr;
};

/// One call's use of a backend: where its work runs, and the first failure.
struct Stream {
  [[nodiscard]] bool is_interrupted() const noexcept {
    return progress != nullptr && progress->is_interrupted();
  }

  ParallelFor parallel_for = {};
  Progress* progress = nullptr;
  Status status = {};
  /// What a host backend's `add_to_total` has gathered.
  double total = 0;
  TileScratch tiles = {};
};

/// Produces numbers from tensors on one kind of device. The same job always gives the same bits.
///
/// Every job is only queued. Its inputs must stay intact, and its results are undefined, until
/// `finish` has returned true. A failure is stored in the stream and makes `finish` return false.
class Backend {
 public:
  /// Text with static storage.
  [[nodiscard]] virtual std::string_view name() const noexcept = 0;

  /// The type in which `project` and `apply` sum elements of `dtype`, in any order.
  [[nodiscard]] virtual DType sum_dtype(DType dtype) const noexcept = 0;
  /// False for a chip whose matrix unit takes nothing wider than f16.
  [[nodiscard]] virtual bool multiplies_f32() const noexcept { return true; }
  /// Null on a device.
  [[nodiscard]] virtual const HostKernels* host_kernels() const noexcept = 0;

  virtual void project(const ProjectJob& job, Stream& stream) noexcept = 0;
  virtual void apply(const ApplyJob& job, Stream& stream) noexcept = 0;
  virtual void recompute(const RecomputeJob& job, Stream& stream) noexcept = 0;
  virtual void difference(const DifferenceJob& job, Stream& stream) noexcept = 0;
  virtual void magnitudes(const MagnitudeJob& job, Stream& stream) noexcept = 0;
  /// Adds the absolute values of real elements to the stream's total, which starts at 0.
  virtual void add_to_total(const Matrix& x, Stream& stream) noexcept = 0;
  virtual void fetch_total(double* total, Stream& stream) noexcept = 0;
  /// Writes the total to the one f32 or f64 element of `result`, without a visit to the host.
  virtual void store_total(const Matrix& result, Stream& stream) noexcept = 0;
  /// Brings a block to the host as row-major doubles.
  virtual void fetch(const Matrix& x, double* values, Stream& stream) noexcept = 0;
  /// Brings a block to the host, row-major, in its own dtype.
  virtual void fetch_bytes(const Matrix& x, std::byte* bytes, Stream& stream) noexcept = 0;

  [[nodiscard]] virtual bool finish(Stream& stream) noexcept = 0;

 protected:
  ~Backend() = default;
};

}  // namespace matcheck::detail
