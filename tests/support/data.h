#pragma once

#include <array>
#include <optional>

#include "matcheck/args/operation.h"
#include "matcheck/testing/detail/data_source.h"
#include "support/tensor.h"

namespace matcheck::test {

using Random = detail::RandomStream;
using Data = DataKind;
inline constexpr std::array kAllData = kAllDataKinds;

struct Size {
  Index m;
  Index k;
  Index n;
};

/// The inputs of alpha * a * b + beta * bias. The bias broadcasts.
struct Inputs {
  Tensor a;
  Tensor b;
  std::optional<Tensor> bias = std::nullopt;
  Scalars scalars = {};

  [[nodiscard]] double bias_at(Index row, Index column) const;
  /// mm or addmm, with `weights` in place of b.
  [[nodiscard]] Operation operation(const Operand& weights) const;
  [[nodiscard]] Operation operation() const { return operation(b.view()); }
};

Inputs make_inputs(DType dtype, Size size, Data data, Random& random,
                   Layout a_layout = Layout::kRowMajor, Layout b_layout = Layout::kRowMajor);

/// The inputs as a TF32 kernel reads them, rounded to nearest or cut.
Inputs rounded_to_tf32(Inputs inputs, bool truncates = false);

Tensor normal_tensor(DType dtype, Index rows, Index columns, Random& random, double scale = 1,
                     Layout layout = Layout::kRowMajor);

}  // namespace matcheck::test
