#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "matcheck/core/tensor_view.h"
#include "matcheck/verify/arithmetic.h"

namespace matcheck {

/// How much rounding error one element may have.
enum class Bound : std::uint8_t {
  /// From the element's own partial sums, over the summation orders that kernels use.
  kRunning,
  /// Higham's gamma_K * |A||B|: a theorem for every order, and about sqrt(K) times looser.
  kWorstCase,
};

enum class Depth : std::uint8_t {
  /// Compare checksums, and recompute only the rows that look wrong.
  kScreen,
  /// Recompute every element, and test the errors of an f32 product for rounded inputs.
  kExhaustive,
};

/// The weights with which the screen sums a row.
enum class Probe : std::uint8_t {
  /// Seeded signs and magnitudes, in interleaved groups of columns.
  kRandom,
  /// The classic check: one plain sum per row. It cannot see errors that cancel, such as swapped
  /// columns. `groups` and `seed` have no effect.
  kRowSum,
  /// As kRandom, but the same for any matrix of n columns, which `expect_sharded` needs. Outlier
  /// columns are then not toned down.
  kSharded,
};

/// On Ascend each group costs another pass over a temporary; elsewhere 8 come for the price of one.
constexpr int default_groups(DeviceKind device) noexcept {
  return device == DeviceKind::kAscend ? 4 : 8;
}
inline constexpr int kMaxGroups = 1024;
inline constexpr std::uint64_t kDefaultSeed = 1;

struct VerifyOptions {
  /// Unset, it is what default_arithmetic gives for the device and the dtypes.
  std::optional<Arithmetic> arithmetic = std::nullopt;
  Bound bound = Bound::kRunning;
  Depth depth = Depth::kScreen;

  /// Checksums per row, a power of two up to kMaxGroups. Sensitivity grows as its square root.
  /// Unset, it is default_groups(device).
  /// Prepared weights and expectations keep the groups, seed and probe that they were made with.
  std::optional<int> groups = std::nullopt;
  std::uint64_t seed = kDefaultSeed;
  Probe probe = Probe::kRandom;

  /// The check stops after this many findings.
  std::int64_t max_findings = 64;
  /// Caps the time spent on suspects; each element costs one dot product. Rows beyond the cap are
  /// judged by checksum alone, which may end in kInconclusive, and does under Depth::kExhaustive.
  std::int64_t max_recomputed_elements = std::numeric_limits<std::int64_t>::max();
  /// The share of the rows that is checked, above 0 and up to 1; at least one row. `seed` picks
  /// them, also with prepared weights, and consecutive seeds take all rows in turn.
  double row_share = 1;
};

struct PrepareOptions {
  /// As in VerifyOptions.
  std::optional<int> groups = std::nullopt;
  std::uint64_t seed = kDefaultSeed;
  Probe probe = Probe::kRandom;

  /// The layer's bias, of shape [n], read only during preparation. Pass it if a few entries are
  /// huge: they would otherwise drown the checksums and send every row to confirmation.
  std::optional<TensorView> bias = std::nullopt;
  /// The rough size of an activation, which tells how a bias entry compares with the product.
  double activation_rms = 1;
};

struct ExpectOptions {
  /// As in VerifyOptions.
  std::optional<int> groups = std::nullopt;
  std::uint64_t seed = kDefaultSeed;
  Probe probe = Probe::kRandom;
};

}  // namespace matcheck
