#pragma once

// The computations of src/device/runtime.h other than the screen, composed of CANN's vector
// operators. All sum in f32.

#include <array>
#include <limits>

#include "ascend/operators.h"

namespace matcheck::detail::cann {

/// Operators take no plain numbers, so these lie on the device.
inline constexpr std::array<float, 5> kConstants = {1, static_cast<float>(kSizeScale), 0, 0x1p100F,
                                                    std::numeric_limits<float>::infinity()};

class Recipes {
 public:
  /// `constants` is the device's copy of kConstants.
  Recipes(Operators& ops, const void* constants) noexcept
      : ops_(ops),
        one_(view(static_cast<const float*>(constants), {1})),
        size_scale_(view(static_cast<const float*>(constants) + 1, {1})),
        zero_(view(static_cast<const float*>(constants) + 2, {1})),
        huge_(view(static_cast<const float*>(constants) + 3, {1})),
        exponent_bits_(view(static_cast<const float*>(constants) + 4, DType::kI32, {1})) {}

  /// Writes two lines of one f32, from a product and a cast that give infinity unless they
  /// saturate.
  void overflow(const Matrix& lines);

  void project(const Matrix& x, const Matrix& coefficients, int groups, const Matrix& lines);
  void apply(const Matrix& a, const Matrix& table, const Matrix& lines);
  void difference(const Matrix& output, const Matrix& reference, const DifferenceRules& rules,
                  const Matrix& lines);
  void magnitudes(const Matrix& x, const Matrix& lines);
  void gather(const Matrix& x, Address to);
  void store(const Matrix& number, const Matrix& result);

 private:
  struct Block;
  template <class Body>
  void for_each_block(const Matrix& x, const Matrix& lines, int temporaries, const Body& body);
  void zero(const TensorView& line);
  void sum_groups(const TensorView& x, const TensorView& spare, const Matrix& lines);
  TensorView widened(const Matrix& x, const TensorView& out);
  void remove_masks(const DifferenceRules& rules, const Block& block, TensorView& errors,
                    TensorView& expected);
  void sum_bias(const Matrix& output, TensorView sizes, std::array<TensorView, 3> free,
                const Matrix& lines, std::int64_t step);

  Operators& ops_;
  TensorView one_;
  TensorView size_scale_;
  TensorView zero_;
  TensorView huge_;
  TensorView exponent_bits_;
};

}  // namespace matcheck::detail::cann
