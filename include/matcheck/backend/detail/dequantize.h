#pragma once

// Reads parts of a quantised tensor as floats.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "matcheck/backend/detail/host_kernels.h"
#include "matcheck/backend/detail/matrix.h"
#include "matcheck/core/config.h"
#include "matcheck/core/detail/decode.h"
#include "matcheck/core/detail/memory.h"
#include "matcheck/core/detail/quantized_layout.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail::inline MATCHECK_MODE {

/// The entries of a part along one line of the codes.
class PartLine {
 public:
  /// `index` is that of the line's first element.
  PartLine(const QuantizedState& state, const QuantizedPart& part, const Shape& index) noexcept
      : part_(part) {
    const int last = index.rank() - 1;
    const bool is_codes = &part == &state.codes;
    block_ = is_codes ? 1 : block_extent(state, part, last);
    if (part.tensor.shape.rank() != index.rank()) return;
    for (int axis = 0; axis < last; ++axis) {
      const std::int64_t entry = index[axis] / (is_codes ? 1 : block_extent(state, part, axis));
      first_ += entry * part.tensor.strides[axis];
    }
    stride_ = part.tensor.strides[last];
  }

  [[nodiscard]] std::int64_t block() const noexcept { return block_; }

  [[nodiscard]] float at(std::int64_t along) const noexcept {
    if (part_.is_constant) return static_cast<float>(part_.constant);
    const std::int64_t entry = first_ + along / block_ * stride_;
    if (has_nibbles(part_)) return static_cast<float>(nibble_table()[nibble(entry)]) * code_unit();
    const std::byte* const address = data() + entry * size_bytes(part_.tensor.dtype);
    if (!part_.type) return static_cast<float>(read_number(part_.tensor.dtype, address).real);
    const int exponent = std::to_integer<int>(*address);
    return static_cast<float>(exponent == 255 ? std::bit_cast<double>(kNanBits)
                                              : power_of_two(exponent - 127));
  }

  /// The entries for `count` runs of `step` elements from `along` on. No run crosses a block's end.
  void read(std::int64_t along, std::int64_t step, std::int64_t count, const HostKernels& kernels,
            double* entries) const noexcept {
    const DType dtype = part_.tensor.dtype;
    if (along / block_ == (along + (count - 1) * step) / block_) {
      std::fill_n(entries, count, at(along));
    } else if (step == block_ && !part_.type && is_product_dtype(dtype)) {
      const std::int64_t item_bytes = size_bytes(dtype);
      kernels.fetch({data(), (first_ + along / block_ * stride_) * item_bytes, dtype, 1, count, 0,
                     stride_ * item_bytes},
                    entries);
    } else {
      for (std::int64_t run = 0; run < count; ++run) entries[run] = at(along + run * step);
    }
  }

  /// Gives the job its codes, from `along` on. `spare` has room for them and two more.
  void read_codes(std::int64_t along, const HostKernels& kernels, std::int8_t* spare,
                  ScaleJob& job) const noexcept {
    const std::int64_t first = first_ + along * stride_;
    job.code_unit = code_unit();
    if (stride_ == 1 && has_nibbles(part_)) {
      const std::int64_t odd = first & 1;
      kernels.unpack({data() + (first >> 1), ceil_div(job.count + odd, 2), &nibble_table(),
                      part_.order == NibbleOrder::kLowFirst, spare});
      job.codes = spare + odd;
    } else if (stride_ == 1 && is_int8(part_.tensor.dtype)) {
      job.codes = reinterpret_cast<const std::int8_t*>(data() + first);
      job.is_unsigned = part_.tensor.dtype == DType::kU8;
    } else if (has_nibbles(part_)) {
      for (std::int64_t i = 0; i < job.count; ++i)
        spare[i] = nibble_table()[nibble(first + i * stride_)];
      job.codes = spare;
    } else {
      with_dtype(part_.tensor.dtype, [&](auto type) {
        if constexpr (size_bytes(type()) == 1) {
          for (std::int64_t i = 0; i < job.count; ++i) {
            job.values[i] = static_cast<float>(decode<type()>(data() + first + i * stride_));
          }
        }
      });
    }
  }

  /// For a foreign format: the line's first byte.
  [[nodiscard]] const std::byte* start() const noexcept { return data() + first_; }

 private:
  [[nodiscard]] const std::byte* data() const noexcept {
    return static_cast<const std::byte*>(part_.tensor.data) + part_.tensor.offset_bytes;
  }

  [[nodiscard]] std::size_t nibble(std::int64_t entry) const noexcept {
    const bool is_high = ((entry & 1) != 0) == (part_.order == NibbleOrder::kLowFirst);
    return std::to_integer<std::size_t>(data()[entry >> 1]) >> (is_high ? 4U : 0U) & 15U;
  }

  [[nodiscard]] float code_unit() const noexcept {
    return part_.type == CodeType::kF4E2M1 ? 0.5F : 1;
  }

  /// In multiples of the code's unit.
  [[nodiscard]] const std::array<std::int8_t, 16>& nibble_table() const noexcept {
    static constexpr std::array<std::array<std::int8_t, 16>, 3> kValues = {{
        {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1},
        {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
        {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
    }};
    return kValues[static_cast<std::size_t>(*part_.type)];
  }

  const QuantizedPart& part_;
  std::int64_t block_;
  std::int64_t first_ = 0;
  std::int64_t stride_ = 0;
};

/// The most codes that are scaled at once, which keeps them in the L1 cache.
inline constexpr std::int64_t kScaledCodes = 2048;

/// Cuts `count` codes of a line into ScaleJobs that lack only codes and values, and calls
/// `visit(job, along)` for each.
template <class Visit>
void for_each_scaling(const QuantizedState& state, const Shape& index, std::int64_t count,
                      const HostKernels& kernels, const Visit& visit) noexcept {
  constexpr std::int64_t kBlocks = 128;
  const std::array parts = {PartLine(state, state.quantization.scales, index),
                            PartLine(state, state.quantization.zero_points, index),
                            PartLine(state, state.quantization.offsets, index)};
  const std::int64_t length = state.shape()[index.rank() - 1];
  std::int64_t block = 0;
  for (const PartLine& part : parts) {
    if (part.block() < length) block = std::gcd(block, part.block());
  }
  if (block == 0) block = length;
  std::array<std::array<double, kBlocks>, 3> entries;
  const std::int64_t first = index[index.rank() - 1];
  for (std::int64_t along = first, run = 0; along < first + count; along += run) {
    const std::int64_t skipped = along % block;
    run = std::min({first + count - along, kScaledCodes, kBlocks * block - skipped});
    for (std::size_t part = 0; part < parts.size(); ++part) {
      parts[part].read(along - skipped, block, ceil_div(skipped + run, block), kernels,
                       entries[part].data());
    }
    visit(ScaleJob{run, block, skipped, entries[0].data(), entries[1].data(), entries[2].data()},
          along);
  }
}

inline double offset_of(const ScaleJob& job, std::int64_t block) noexcept {
  return std::abs(job.scales[block] * job.zero_points[block]) + std::abs(job.offsets[block]);
}

inline void dequantize_affine(const QuantizedState& state, Aspect aspect, const Shape& index,
                              std::int64_t count, const HostKernels& kernels,
                              float* values) noexcept {
  const PartLine codes(state, state.codes, index);
  for_each_scaling(state, index, count, kernels, [&](ScaleJob job, std::int64_t along) {
    job.values = values + (along - index[index.rank() - 1]);
    if (aspect == Aspect::kValues) {
      std::array<std::int8_t, kScaledCodes + 2> spare;
      codes.read_codes(along, kernels, spare.data(), job);
      return kernels.scale(job);
    }
    const CodeRange range = range_of(state.codes);
    for (std::int64_t i = 0, block = 0; i < job.count; ++block) {
      const std::int64_t end = std::min(job.count, (block + 1) * job.block - job.skipped);
      const double scale = job.scales[block];
      const double size =
          aspect == Aspect::kSteps ? std::abs(scale) * range.step : offset_of(job, block);
      std::fill(job.values + i, job.values + end, static_cast<float>(size));
      for (; aspect == Aspect::kSaturation && i < end; ++i) {
        const double code = codes.at(along + i);
        const float up = scale < 0 ? -1 : 1;
        job.values[i] = code == range.highest ? up : code == range.lowest ? -up : 0;
      }
      i = end;
    }
  });
}

/// The offsets of a foreign format are unknown, so its values stand for them: no block's minimum
/// is much larger than its largest value, and only the largest offset of a line is ever used.
inline void dequantize_blocks(const QuantizedState& state, const Shape& index, std::int64_t first,
                              std::int64_t count, float* values) noexcept {
  const BlockFormat& format = *state.format;
  const std::byte* const line = PartLine(state, state.codes, index).start();
  const std::int64_t block = format.block_elements;
  for (std::int64_t done = 0, run = 0; done < count; done += run) {
    const std::int64_t skipped = (first + done) % block;
    const std::byte* const source = line + (first + done) / block * format.block_bytes;
    run = skipped == 0 ? (count - done) / block * block : 0;
    if (run > 0) {
      format.decode(source, values + done, run, format.state);
      continue;
    }
    std::array<float, BlockFormat::kMaxBlockElements> whole;
    format.decode(source, whole.data(), block, format.state);
    run = std::min(block - skipped, count - done);
    std::copy_n(whole.begin() + skipped, run, values + done);
  }
}

/// Decodes `x` and returns true if its rows are whole blocks of evenly spaced lines of a foreign
/// format. Those are too short for the processor to read ahead, and to pay for finding each.
inline bool dequantize_even_lines(const Matrix& x, float* values) noexcept {
  constexpr std::int64_t kItemBytes = sizeof(float);
  const QuantizedState& state = x.quantized();
  if (!state.format || state.shape().rank() != 2 || !x.has_contiguous_rows() ||
      x.rows * x.columns == 0) {
    return false;
  }
  const BlockFormat& format = *state.format;
  const std::int64_t block = format.block_elements;
  const std::int64_t length = state.shape()[1];
  const Shape index = unravel(x.offset_bytes / kItemBytes, state.shape());
  if (x.row_stride_bytes % (length * kItemBytes) != 0 || index[1] + x.columns > length ||
      index[1] % block != 0 || x.columns % block != 0) {
    return false;
  }
  const std::byte* const first =
      PartLine(state, state.codes, index).start() + index[1] / block * format.block_bytes;
  const std::int64_t step =
      x.row_stride_bytes / (length * kItemBytes) * state.codes.tensor.strides[0];
  // A few requests at a time are served while the decoder works. More would hold it up.
  const std::int64_t piece_blocks = ceil_div(256, block);
  const std::int64_t blocks = x.columns / block;
  for (std::int64_t row = 0; row < x.rows; ++row) {
    const std::byte* const later = first + std::min(row + 2, x.rows - 1) * step;
    for (std::int64_t done = 0, asked = 0; done < blocks; done += piece_blocks) {
      const std::int64_t count = std::min(piece_blocks, blocks - done);
      for (; asked < (done + count) * format.block_bytes; asked += std::int64_t{kAlignment})
        __builtin_prefetch(later + asked);
      format.decode(first + row * step + done * format.block_bytes,
                    values + row * x.columns + done * block, count * block, format.state);
    }
  }
  return true;
}

/// Calls `visit(index, done, count)` for each stretch of a row that lies along one line of codes.
template <class Visit>
void for_each_stretch(const Matrix& x, std::int64_t row, const Visit& visit) noexcept {
  constexpr std::int64_t kItemBytes = sizeof(float);
  const Shape& shape = x.quantized().shape();
  const int last = shape.rank() - 1;
  for (std::int64_t done = 0, run = 0; done < x.columns; done += run) {
    const std::int64_t bytes =
        x.offset_bytes + row * x.row_stride_bytes + done * x.column_stride_bytes;
    const Shape index = unravel(bytes / kItemBytes, shape);
    run = x.has_contiguous_rows() ? std::min(x.columns - done, shape[last] - index[last]) : 1;
    visit(index, done, run);
  }
}

/// Requires codes with known scales.
inline double largest_offset(const Matrix& x, std::int64_t row,
                             const HostKernels& kernels) noexcept {
  double largest = 0;
  for_each_stretch(x, row, [&](const Shape& index, std::int64_t /*done*/, std::int64_t count) {
    for_each_scaling(x.quantized(), index, count, kernels, [&](const ScaleJob& job, std::int64_t) {
      const std::int64_t blocks = ceil_div(job.skipped + job.count, job.block);
      for (std::int64_t block = 0; block < blocks; ++block) {
        largest = max_magnitude(largest, offset_of(job, block));
      }
    });
  });
  return largest;
}

/// Decodes a quantised matrix into `values`, in the order in which its codes lie.
inline Matrix dequantize(const Matrix& x, const HostKernels& kernels, float* values) noexcept {
  constexpr std::int64_t kItemBytes = sizeof(float);
  const bool by_column = x.has_contiguous_columns() && !x.has_contiguous_rows();
  const Matrix lines = by_column ? x.transposed() : x;
  const bool is_done = dequantize_even_lines(lines, values);
  for (std::int64_t line = 0; !is_done && line < lines.rows; ++line) {
    for_each_stretch(lines, line, [&](const Shape& index, std::int64_t done, std::int64_t count) {
      float* const stretch = values + line * lines.columns + done;
      if (x.quantized().format) {
        dequantize_blocks(x.quantized(), index, index[index.rank() - 1], count, stretch);
      } else {
        dequantize_affine(x.quantized(), x.aspect, index, count, kernels, stretch);
      }
    });
  }
  for (std::int64_t index = 0; x.dtype == DType::kI32 && index < x.rows * x.columns; ++index) {
    // Only a zero point far outside the codes' range could leave that of an i32.
    const auto integer = static_cast<std::int32_t>(std::clamp(values[index], -0x1p30F, 0x1p30F));
    std::memcpy(values + index, &integer, sizeof(integer));
  }
  const Matrix plain = {
      values, 0, x.dtype, lines.rows, lines.columns, lines.columns * kItemBytes, kItemBytes};
  return by_column ? plain.transposed() : plain;
}

}  // namespace matcheck::detail::inline MATCHECK_MODE
