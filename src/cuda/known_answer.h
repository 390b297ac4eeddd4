#pragma once

// Tries the tensor-core kernel before a check relies on it.

#include <cstdint>
#include <vector>

#include "device/kernel_runtime.h"

namespace matcheck::detail {

/// The operands of the screen's pass over A, on the host. Both are laid out as Matrix::lines.
struct ApplyOperands {
  ApplyOperands(DType dtype, std::int64_t rows, std::int64_t depth, int groups);

  void set_a(std::int64_t row, std::int64_t k, double value);
  /// The line after the groups' has the squared norms.
  void set_table(std::int64_t line, std::int64_t k, double value);

  Matrix a;
  Matrix table;
  std::vector<std::byte> a_bytes;
  std::vector<std::byte> table_bytes;
};

/// Runs that pass alone, as the screen would, and waits. Each row has the groups' sums, and then
/// its ApplyLines.
Result<std::vector<float>> run_apply_pass(KernelRuntime& runtime, const ApplyOperands& operands,
                                          Workspace& workspace);

inline constexpr std::size_t kKnownAnswerBytes = 1 << 17;

/// Whether that pass is exact on bf16 and f16 operands whose sums are exact in any order. It waits
/// for the runtime's stream. `memory` has kKnownAnswerBytes bytes on the device.
Result<bool> gives_known_answer(KernelRuntime& runtime, Address memory);

}  // namespace matcheck::detail
