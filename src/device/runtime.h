#pragma once

// What one kind of device must provide. DeviceSession builds the whole backend on it.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "matcheck/backend/detail/jobs.h"
#include "matcheck/core/context.h"
#include "matcheck/core/detail/text.h"

namespace matcheck::detail {

class Workspace;
struct ScreenJob;

/// A pointer, or a buffer handle, and a distance from it.
struct Address {
  const void* base = nullptr;
  std::int64_t offset_bytes = 0;

  static Address of(const Matrix& x) noexcept { return {x.base, x.offset_bytes}; }
  /// For devices that have pointers.
  [[nodiscard]] void* pointer() const noexcept {
    return static_cast<std::byte*>(const_cast<void*>(base)) + offset_bytes;
  }
};

/// A vendor's object, with the deleter that frees it from any thread.
using Handle = std::shared_ptr<void>;

/// Brings bytes to the device for the work that is queued next, without waiting.
class Sender {
 public:
  /// The address is aligned like workspace. A graph finds the bytes there at each launch.
  virtual Result<Address> send(std::span<const std::byte> bytes) = 0;

 protected:
  ~Sender() = default;
};

/// A sum of |x| times this cannot overflow, so it tells a huge row from an infinite one.
inline constexpr double kSizeScale = 0x1p-32;

// Each computation writes `lines`, a Matrix::lines of f32 or f64 with one column for each row of
// its input. It sums in that dtype, with no scaling and in any fixed order. These give the lines'
// order.

/// The groups' sums, then `bands` sums of |x| * kSizeScale that cover the row between them, then
/// the groups' sums of squares.
struct ProjectLines {
  explicit ProjectLines(int groups) noexcept
      : bands(ceil_div(groups, ChecksumTable::kBandGroups)),
        sizes(groups),
        squares(groups + bands),
        count(squares + groups) {}

  std::int64_t bands;
  std::int64_t sizes;
  std::int64_t squares;
  std::int64_t count;
};

/// After the groups' sums.
enum ApplyLine : int { kTermSquares, kRowSquares, kRowSize, kApplyLines };
/// With a column for each element of the product, in row-major order.
enum DotLine : int { kDotSum, kDotTerms, kDotSquares, kDotPartials, kDotLines };
enum MagnitudeLine : int { kMagnitudeSum, kMagnitudeMax, kMagnitudeLines };

/// A device that cannot leave out non-finite elements lets them spoil kErrorSquares, and one that
/// cannot count those outside a tolerance lets the two counts differ. The host then takes the row.
enum DifferenceLine : int {
  kErrorSquares,
  kReferenceSquares,
  kPeak,
  kLargestError,
  /// Counted with the tolerances narrowed by ToleranceBand::kDoubt.
  kMaybeOutside,
  kNonFinite,
  kBiasPlaces,
  kBiasCount,
  /// Only with a tolerance, here widened by as much.
  kSurelyOutside,
  kLargestOutside,
  kDifferenceLines,
};

constexpr int difference_lines(const DifferenceRules& rules) noexcept {
  return rules.has_tolerance() ? kDifferenceLines : kSurelyOutside;
}

/// Two computations of Runtime with each row cut into segments, so that one launch fills the device
/// whatever the shape. `lines` has a column for each segment, row by row.
class SegmentKernels {
 public:
  virtual Status segment_differences(const DifferenceJob& job, const Matrix& lines) noexcept = 0;
  virtual Status segment_magnitudes(const Matrix& x, std::int64_t segment_columns,
                                    const Matrix& lines) noexcept = 0;

 protected:
  ~SegmentKernels() = default;
};

/// Everything is queued on the caller's stream, and nothing but `synchronize` and `wait` waits.
/// Messages need not name the call.
class Runtime {
 public:
  virtual ~Runtime() = default;

  [[nodiscard]] virtual Device device() const noexcept = 0;
  /// Text with static storage. It changes if the device's way of summing does.
  [[nodiscard]] virtual std::string_view name() const noexcept = 0;
  /// Looks at the device's modes, at the start of each call.
  virtual Status begin_call() noexcept { return {}; }
  /// Whether the stream is recording a graph, so that queued work runs only when that is launched.
  [[nodiscard]] virtual bool is_capturing() noexcept { return false; }
  /// Refuses what the device would crash on, as far as it can tell.
  virtual Status check_memory(const Argument& argument, std::int64_t begin_bytes,
                              std::int64_t end_bytes) noexcept = 0;

  [[nodiscard]] virtual bool has_f64() const noexcept = 0;
  /// As in Backend.
  [[nodiscard]] virtual bool multiplies_f32() const noexcept { return true; }
  /// Whether it takes negative strides and elements that are not aligned.
  [[nodiscard]] virtual bool takes_any_address() const noexcept = 0;
  /// Why it cannot do a kind of job on a dtype, as the object of "because of"; or empty.
  [[nodiscard]] virtual std::string_view unsupported_reason(DType dtype,
                                                            JobKind kind) const noexcept = 0;
  [[nodiscard]] virtual bool can_gather(DType dtype) const noexcept = 0;

  virtual Result<Handle> allocate(std::size_t bytes) noexcept = 0;
  /// Host memory with which copies do not wait.
  virtual Result<Handle> allocate_pinned(std::size_t bytes) noexcept = 0;
  virtual Status upload(Address to, const void* from, std::size_t bytes) noexcept = 0;
  /// For a stream that is being captured: copies at once, and outside the graph.
  virtual Status upload_now(Address /*to*/, const void* /*from*/, std::size_t /*bytes*/) noexcept {
    return failure(StatusCode::kUnsupported, "stream",
                   "it is being captured; expected a plain one");
  }
  virtual Status download(void* to, Address from, std::size_t bytes) noexcept = 0;
  virtual Status synchronize() noexcept = 0;
  /// Waits even if queuing has failed, so that the host memory of the copies may go.
  Status wait_after(const Status& queued) noexcept {
    const Status waited = synchronize();
    // After a failed wait a copy may still be under way.
    if (!waited.ok()) static_cast<void>(synchronize());
    return queued.ok() ? waited : queued;
  }
  /// Marks this point of the stream, in `event` if that is set.
  virtual Status record(Handle& event) noexcept = 0;
  virtual Status wait(const Handle& event) noexcept = 0;
  /// Whether the stream has got that far, without waiting. It is never so for a captured event.
  virtual Result<bool> has_passed(const Handle& /*event*/) noexcept { return false; }

  /// The jobs' tensors are ones that the device can read. No two jobs have the same entry.
  virtual Status screen(std::span<const ScreenJob> jobs, Sender& sender,
                        Workspace& workspace) noexcept = 0;
  /// `coefficients` is one line of f32.
  virtual Status project(const Matrix& x, const Matrix& coefficients, int groups,
                         const Matrix& lines, Workspace& workspace) noexcept = 0;
  /// `table` is what ChecksumTable::write_lines gives, in the dtype of `lines`.
  virtual Status apply(const Matrix& a, const Matrix& table, const Matrix& lines,
                       Workspace& workspace) noexcept = 0;
  /// Only a device with f64 is asked, and for f64 lines.
  virtual Status dots(const Matrix& a, const Matrix& b, const Matrix& lines,
                      Workspace& workspace) noexcept = 0;
  virtual Status difference(const Matrix& output, const Matrix& reference,
                            const DifferenceRules& rules, const Matrix& lines,
                            Workspace& workspace) noexcept = 0;
  /// `lines` may start at any element.
  virtual Status magnitudes(const Matrix& x, const Matrix& lines,
                            Workspace& workspace) noexcept = 0;
  /// Null if the device takes only whole rows.
  [[nodiscard]] virtual SegmentKernels* segment_kernels() noexcept { return nullptr; }
  /// Copies the elements, unchanged, into contiguous row-major order.
  virtual Status gather(const Matrix& x, Address to, Workspace& workspace) noexcept = 0;
  /// Stores one number that is not negative in an f32 or f64 element of any alignment.
  virtual Status store(const Matrix& number, const Matrix& result,
                       Workspace& workspace) noexcept = 0;
};

/// A context that serves the runtime's device. With a null workspace it allocates its own.
Context make_device_context(std::shared_ptr<Runtime> runtime, Address workspace,
                            std::size_t workspace_bytes, const ContextOptions& options);

/// Null unless the context came from `make_device_context`.
Runtime* runtime_of(const Context& context) noexcept;

/// A failure in the vendor's words.
inline Status vendor_failure(std::string_view function, long long code, std::string_view message,
                             bool is_out_of_memory) noexcept {
  return failure(is_out_of_memory ? StatusCode::kOutOfMemory : StatusCode::kDeviceError, function,
                 "error {}: {:?}", code, message);
}

}  // namespace matcheck::detail
