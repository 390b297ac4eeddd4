#pragma once

// The largest input near each patch, which a kernel that transforms whole tiles mixes into it.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "matcheck/backend/detail/host_kernels.h"
#include "matcheck/backend/detail/patches.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The inputs [first, end) of an axis.
struct InputRange {
  /// Those within the margin of an output's patch. Both ends grow with the output.
  static InputRange near(const PatchAxis& axis, std::int64_t output) noexcept {
    const std::int64_t one = axis.reach(output, 0) / axis.divisor;
    const std::int64_t other = axis.reach(output, axis.taps - 1) / axis.divisor;
    return {std::clamp<std::int64_t>(std::min(one, other) - axis.margin, 0, axis.inputs),
            std::clamp<std::int64_t>(std::max(one, other) + axis.margin + 1, 0, axis.inputs)};
  }

  std::int64_t first;
  std::int64_t end;
};

/// For each row of `x`: the largest |input| of any channel within the margins, or NaN if one is.
inline void find_largest_nearby(const Matrix& x, const HostKernels& kernels,
                                double* largest) noexcept {
  constexpr std::int64_t kAtOnce = 256;
  const Patches& patches = x.patches();
  const PatchWindow window(x);
  std::fill_n(largest, x.rows, 0.0);
  window.for_each_line(patches, [&](const Patches::Place& place, std::int64_t done,
                                    std::int64_t count) {
    const auto near_row = [&](std::int64_t row) {
      return InputRange::near(patches.x, place.x + row * window.row_step);
    };
    const InputRange planes = InputRange::near(patches.z, place.z);
    const InputRange lines = InputRange::near(patches.y, place.y);
    const std::int64_t end = near_row(count - 1).end;
    std::int64_t first_row = 0;
    for (std::int64_t first = near_row(0).first; first < end; first += kAtOnce) {
      const std::int64_t width = std::min(kAtOnce, end - first);
      std::array<double, kAtOnce> across = {};
      std::array<double, kAtOnce> sums;
      std::array<double, kAtOnce> maxima;
      for (std::int64_t z = planes.first; z < planes.end; ++z) {
        for (std::int64_t y = lines.first; y < lines.end; ++y) {
          const std::int64_t offset = place.image_bytes + z * patches.z.stride_bytes +
                                      y * patches.y.stride_bytes + first * patches.x.stride_bytes;
          kernels.magnitudes({{patches.tensor.data, offset, x.dtype, width, patches.channels,
                               patches.x.stride_bytes, patches.channel_stride_bytes},
                              sums.data(),
                              maxima.data()});
          for (std::size_t at = 0; at < static_cast<std::size_t>(width); ++at)
            across[at] = max_magnitude(across[at], is_nan(sums[at]) ? sums[at] : maxima[at]);
        }
      }
      while (near_row(first_row).end <= first) ++first_row;
      for (std::int64_t row = first_row; row < count; ++row) {
        const InputRange range = near_row(row);
        if (range.first >= first + width) break;
        largest[done + row] =
            std::accumulate(across.begin() + std::max<std::int64_t>(range.first - first, 0),
                            across.begin() + std::min(range.end - first, width),
                            largest[done + row], max_magnitude);
      }
    }
  });
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
