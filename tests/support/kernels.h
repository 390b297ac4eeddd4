#pragma once

#include <cstdint>
#include <optional>

#include "matcheck/testing/sweep.h"
#include "support/data.h"

namespace matcheck::test {

enum class Order : std::uint8_t { kForward, kReversed, kPairwise, kLanes, kSplitK };

enum class Epilogue : std::uint8_t {
  /// The bias joins in the accumulator's precision, after the sum.
  kBiasLast,
  /// The sum starts from the bias, and alpha is applied to A.
  kBiasFirst,
  /// The product is stored in the output type; the bias is added and the result rounded again.
  kRoundTwice,
};

/// A slow kernel that rounds exactly where it is told to.
struct ModelKernel {
  Order order = Order::kForward;
  /// The number of lanes, or of split-K parts.
  Index ways = 8;
  Epilogue epilogue = Epilogue::kBiasLast;
  /// Whether a product is added unrounded.
  bool fuses = true;
  /// Unset: f64 for an f64 output, otherwise f32.
  std::optional<DType> accumulator = std::nullopt;
  int accumulator_bits = 53;
  bool truncates = false;
  int input_bits = 53;
  bool truncates_inputs = false;
  /// The type that split-K parts are stored in, and whether they are also added in it.
  std::optional<DType> partials = std::nullopt;
  bool adds_in_partials = false;
  bool flushes = false;
  /// Split-K parts are added in the accumulator's type, whatever its bits and rounding.
  bool promotes = false;
};

/// Integer inputs are summed exactly, whatever the kernel says.
Tensor multiply(const Inputs& inputs, DType output, const ModelKernel& kernel = {},
                Layout layout = Layout::kRowMajor);

/// The libraries take row-major and column-major tensors. OpenBLAS and Eigen compute narrow types
/// in f32, as PyTorch does.
Tensor multiply_with_openblas(const Inputs& inputs, DType output);
Tensor multiply_with_eigen(const Inputs& inputs, DType output);
/// Nothing comes back if oneDNN has no kernel for these types on this machine. It ignores scalars.
std::optional<Tensor> multiply_with_onednn(const Inputs& inputs, DType output);

/// Kernels for a sweep in f32: OpenBLAS for the BLAS layouts, Eigen for any.
void run_openblas(const KernelCall& call);
void run_eigen(const KernelCall& call);

/// The inputs in f32, or f64 for an f64 output, and an output that holds the broadcast bias.
struct GemmOperands {
  GemmOperands(const Inputs& inputs, DType output);

  void run_openblas(Scalars scalars);

  Tensor a;
  Tensor b;
  Tensor c;
};

inline bool is_row_major(const Tensor& tensor) {
  return tensor.column_stride() == 1 && tensor.row_stride() == tensor.columns();
}

}  // namespace matcheck::test
