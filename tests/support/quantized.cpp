#include "support/quantized.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <utility>

namespace matcheck::test {
namespace {

constexpr std::array kE2M1Values = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};

std::pair<double, double> limits_of(const Scheme& scheme) {
  if (scheme.packed == CodeType::kI4) return {-8, 7};
  if (scheme.packed == CodeType::kU4) return {0, 15};
  if (scheme.packed == CodeType::kF4E2M1) return {-6, 6};
  if (scheme.dtype == DType::kI8) return {-128, 127};
  if (scheme.dtype == DType::kU8) return {0, 255};
  return scheme.dtype == DType::kF8E4M3FN ? std::pair(-448.0, 448.0) : std::pair(-57344.0, 57344.0);
}

Index blocks_in(Index extent, Index block) { return (extent + block - 1) / block; }

}  // namespace

const std::vector<Scheme>& all_schemes() {
  constexpr DType kByte = DType::kU8;
  static const std::vector<Scheme> schemes = {
      {"i8_tensor", DType::kI8, {}, 0, 0},
      {"i8_channel", DType::kI8, {}, 1, 0, Shift::kNone, DType::kBF16},
      {"u8_tensor", DType::kU8, {}, 0, 0, Shift::kZeroPoints},
      {"u8_channel", DType::kU8, {}, 1, 0, Shift::kZeroPoints},
      {"i4_group", kByte, CodeType::kI4, 1, 32, Shift::kNone, DType::kF16},
      {"u4_group", kByte, CodeType::kU4, 1, 128, Shift::kZeroPoints, DType::kF16},
      {"u4_offsets", kByte, CodeType::kU4, 1, 64, Shift::kOffsets, DType::kF32,
       NibbleOrder::kHighFirst},
      {"e4m3_tile", DType::kF8E4M3FN, {}, 128, 128},
      {"e5m2_tensor", DType::kF8E5M2, {}, 0, 0},
      {"e2m1_group", kByte, CodeType::kF4E2M1, 1, 16},
  };
  return schemes;
}

const Scheme& scheme_named(std::string_view name) {
  return *std::find_if(all_schemes().begin(), all_schemes().end(),
                       [&](const Scheme& scheme) { return scheme.name == name; });
}

Quantized::Quantized(const Tensor& values, const Scheme& scheme, double headroom)
    : scheme_(scheme),
      block_rows_(scheme.block_rows > 0 ? scheme.block_rows : std::max<Index>(values.rows(), 1)),
      block_columns_(scheme.block_columns > 0 ? scheme.block_columns
                                              : std::max<Index>(values.columns(), 1)),
      codes_(DType::kF32, values.rows(), values.columns()),
      scales_(scheme.scale_dtype, blocks_in(rows(), block_rows_),
              blocks_in(columns(), block_columns_)),
      shifts_(DType::kF32, scales_.rows(), scales_.columns()),
      bytes_(static_cast<std::size_t>(scheme.packed ? (rows() * columns() + 1) / 2
                                                    : rows() * columns())) {
  const auto [lowest, highest] = limits_of(scheme);
  for (Index row = 0; row < scales_.rows(); ++row) {
    for (Index column = 0; column < scales_.columns(); ++column) {
      double low = 0;
      double high = 0;
      for (Index i = row * block_rows_; i < std::min(rows(), (row + 1) * block_rows_); ++i) {
        for (Index j = column * block_columns_;
             j < std::min(columns(), (column + 1) * block_columns_); ++j) {
          low = std::min(low, headroom * values.get(i, j));
          high = std::max(high, headroom * values.get(i, j));
        }
      }
      const bool is_symmetric = scheme.shift == Shift::kNone;
      scales_.set(
          row, column,
          is_symmetric ? std::max(high, -low) / highest : (high - low) / (highest - lowest));
      if (scales_.get(row, column) == 0) scales_.set(row, column, 1);
      const double zero_point = std::min(std::round(-low / scales_.get(row, column)), highest);
      shifts_.set(row, column,
                  scheme.shift == Shift::kOffsets ? low
                  : is_symmetric                  ? 0
                                                  : zero_point);
    }
  }
  for (Index row = 0; row < rows(); ++row) {
    for (Index column = 0; column < columns(); ++column) set(row, column, values.get(row, column));
  }
}

void Quantized::set(Index row, Index column, double value) {
  const auto [lowest, highest] = limits_of(scheme_);
  const double wanted =
      std::clamp((value - shift(row, column)) / scale(row, column), lowest, highest);
  const auto position = static_cast<std::size_t>(row * columns() + column);
  if (!scheme_.packed) {
    Tensor byte(scheme_.dtype, 1, 1);
    byte.set(0, 0, detail::is_fp8(scheme_.dtype) ? wanted : std::round(wanted));
    codes_.set(row, column, byte.get(0, 0));
    bytes_[position] = *byte.data<std::uint8_t>();
    return;
  }
  double code = std::round(wanted);
  auto bits = static_cast<unsigned>(static_cast<int>(code)) & 15U;
  if (scheme_.packed == CodeType::kF4E2M1) {
    const auto* const nearest =
        std::min_element(kE2M1Values.begin(), kE2M1Values.end(), [&](double x, double y) {
          return std::abs(x - std::abs(wanted)) < std::abs(y - std::abs(wanted));
        });
    code = std::copysign(*nearest, wanted);
    bits = static_cast<unsigned>(nearest - kE2M1Values.begin()) | (wanted < 0 ? 8U : 0U);
  }
  codes_.set(row, column, code);
  const unsigned place = (position % 2 == 1) == (scheme_.order == NibbleOrder::kLowFirst) ? 4 : 0;
  bytes_[position / 2] =
      static_cast<std::uint8_t>((bytes_[position / 2] & ~(15U << place)) | bits << place);
}

double Quantized::shift(Index row, Index column) const {
  const double stored = at(shifts_, row, column);
  return scheme_.shift == Shift::kOffsets ? stored : -stored * scale(row, column);
}

double Quantized::value(Index row, Index column) const {
  return code(row, column) * scale(row, column) + shift(row, column);
}

Tensor Quantized::decoded(DType dtype) const {
  Tensor result(dtype, rows(), columns());
  result.fill([&](Index row, Index column) { return value(row, column); });
  return result;
}

QuantizedView Quantized::view() const { return view_of(false); }
QuantizedView Quantized::transposed() const { return view_of(true); }

QuantizedView Quantized::view_of(bool is_transposed) const {
  const auto pair = [&](Index x, Index y) { return is_transposed ? Shape{y, x} : Shape{x, y}; };
  const auto turned = [&](const Tensor& x) { return is_transposed ? x.transposed() : x.view(); };
  Quantization quantization = {.scales = turned(scales_),
                               .block = pair(block_rows_, block_columns_)};
  if (scheme_.shift == Shift::kZeroPoints) quantization.zero_points = turned(shifts_);
  if (scheme_.shift == Shift::kOffsets) quantization.offsets = turned(shifts_);
  const Shape shape = pair(rows(), columns());
  const Shape strides = pair(columns(), 1);
  if (!scheme_.packed)
    return quantized(matcheck::view(bytes_.data(), scheme_.dtype, shape, strides), quantization);
  return quantized(code_view(bytes_.data(), *scheme_.packed, shape, strides, scheme_.order),
                   quantization);
}

Tensor multiply_by_blocks(const Tensor& x, const Quantized& w, DType output) {
  Tensor result(output, x.rows(), w.rows());
  result.fill([&](Index row, Index channel) {
    float codes_total = 0;
    float shifts_total = 0;
    for (Index first = 0; first < w.columns(); first += w.block_columns()) {
      float codes = 0;
      float activations = 0;
      for (Index k = first; k < std::min(first + w.block_columns(), w.columns()); ++k) {
        codes += static_cast<float>(x.get(row, k) * w.code(channel, k));
        activations += static_cast<float>(x.get(row, k));
      }
      codes_total += codes * static_cast<float>(w.scale(channel, first));
      shifts_total += activations * static_cast<float>(w.shift(channel, first));
    }
    return codes_total + shifts_total;
  });
  return result;
}

}  // namespace matcheck::test
