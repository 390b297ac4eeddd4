#pragma once

// Convolutions to test with, and two kernels for them.

#include <cstdint>
#include <optional>

#include "support/data.h"

namespace matcheck::test::convolutions {

enum class Format : std::uint8_t {
  kChannelsFirst,
  kChannelsLast,
  /// Every other element, with the axes in reverse order and running backward.
  kScattered,
};

/// An owning tensor of any rank.
class Array {
 public:
  Array(DType dtype, const Shape& shape, Format format);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const Tensor& storage() const { return storage_; }
  [[nodiscard]] TensorView view() const;
  [[nodiscard]] double get(const Shape& index) const { return storage_.get(0, slot(index)); }
  void set(const Shape& index, double value) { storage_.set(0, slot(index), value); }
  void add(const Shape& index, double value) { set(index, get(index) + value); }

  /// Sets each element to `value(index)`.
  template <class Value>
  Array& fill(const Value& value) {
    for (Index position = 0; position < detail::element_count(shape_); ++position) {
      const Shape index = detail::unravel(position, shape_);
      set(index, value(index));
    }
    return *this;
  }

 private:
  [[nodiscard]] Index slot(const Shape& index) const;

  Shape shape_;
  Shape strides_;
  Index origin_ = 0;
  Tensor storage_;
};

/// The input has an axis of images.
struct Case {
  [[nodiscard]] Operation operation(const Operand& weights) const;
  [[nodiscard]] Operation operation() const { return operation(weight.view()); }
  /// Of zeros.
  [[nodiscard]] Array make_output(Format format) const;

  Array input;
  Array weight;
  std::optional<Array> bias;
  ConvolutionOptions options;
};

/// With a bias, and floats that give outputs of about 1. For kI8 the input is u8.
Case make_case(DType dtype, const Shape& input, const Shape& weight,
               const ConvolutionOptions& options, Random& random,
               Format input_format = Format::kChannelsFirst,
               Format weight_format = Format::kChannelsFirst);

/// Small, with any dimensions and options, and the first `formats` of the formats.
Case random_case(DType dtype, Random& random, int formats);

/// Term by term in double precision.
Array convolve_plainly(const Case& inputs, Format format);

/// Nothing comes back if oneDNN has no such kernel for this processor.
std::optional<Array> convolve_with_onednn(const Case& inputs, Format format,
                                          bool uses_winograd = false);

}  // namespace matcheck::test::convolutions
