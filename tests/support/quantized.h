#pragma once

// Quantises tensors, and multiplies them in the ways that real kernels do.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "matcheck/core/quantized_view.h"
#include "support/data.h"

namespace matcheck::test {

enum class Shift : std::uint8_t { kNone, kZeroPoints, kOffsets };

struct Scheme {
  std::string name;
  DType dtype;
  std::optional<CodeType> packed;
  /// 0 stands for the whole extent.
  Index block_rows;
  Index block_columns;
  Shift shift = Shift::kNone;
  DType scale_dtype = DType::kF32;
  NibbleOrder order = NibbleOrder::kLowFirst;
};

/// One for each kind of code, block and shift, as weights [n, k] have them.
const std::vector<Scheme>& all_schemes();
const Scheme& scheme_named(std::string_view name);

class Quantized {
 public:
  /// Each block's scale is `headroom` times what its values need.
  Quantized(const Tensor& values, const Scheme& scheme, double headroom = 1);

  [[nodiscard]] QuantizedView view() const;
  /// The same memory as the transposed matrix.
  [[nodiscard]] QuantizedView transposed() const;

  [[nodiscard]] Index rows() const { return codes_.rows(); }
  [[nodiscard]] Index columns() const { return codes_.columns(); }
  [[nodiscard]] Index block_columns() const { return block_columns_; }
  [[nodiscard]] double code(Index row, Index column) const { return codes_.get(row, column); }
  [[nodiscard]] double scale(Index row, Index column) const { return at(scales_, row, column); }
  /// A value is code * scale + shift.
  [[nodiscard]] double shift(Index row, Index column) const;
  [[nodiscard]] double value(Index row, Index column) const;
  [[nodiscard]] Tensor decoded(DType dtype) const;

  /// Stores the code that is nearest to a value, or the last one on its side.
  void set(Index row, Index column, double value);

 private:
  [[nodiscard]] double at(const Tensor& part, Index row, Index column) const {
    return part.get(row / block_rows_, column / block_columns_);
  }
  [[nodiscard]] QuantizedView view_of(bool is_transposed) const;

  Scheme scheme_;
  Index block_rows_;
  Index block_columns_;
  Tensor codes_;
  Tensor scales_;
  Tensor shifts_;
  std::vector<std::uint8_t> bytes_;
};

/// x * transpose(w) in f32, with the scale applied to each block's sum of codes, and the shifts
/// summed apart.
Tensor multiply_by_blocks(const Tensor& x, const Quantized& w, DType output);

}  // namespace matcheck::test
