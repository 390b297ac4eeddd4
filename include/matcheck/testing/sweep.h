#pragma once

// Runs a host kernel over awkward shapes, layouts and data, and shrinks the first failure:
//
//     const auto report = matcheck::sweep([](const matcheck::KernelCall& call) { ... });
//
// It allocates from the heap, and lets the kernel's exceptions through.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "matcheck/core/config.h"
#include "matcheck/core/kernel_ref.h"
#include "matcheck/core/mutable_view.h"
#include "matcheck/testing/data_kind.h"
#include "matcheck/verify/diagnosis.h"

namespace matcheck {

/// How a matrix lies in memory. The first two are contiguous, batches included, and start on a
/// 64-byte boundary. The others start one element past it.
///
/// Column-major stands for channels-last in a convolution, and in attention for tensors that are
/// stored as [batch, tokens, heads, width].
enum class SweepLayout : std::uint8_t {
  kRowMajor,
  kColumnMajor,
  /// With a leading dimension beyond the extent, and gaps between batches.
  kPaddedRowMajor,
  kPaddedColumnMajor,
  /// Neither stride is 1.
  kStrided,
  /// Both strides are negative.
  kReversed,
};

/// Along which axes a bias varies. Along the others it has stride 0.
enum class SweepBias : std::uint8_t { kPerColumn, kPerRow, kPerElement };

/// What a kernel of attention or convolution supports. Each is used in some of the cases.
enum class SweepFeature : std::uint8_t {
  // Attention's. No case has more than one of the first three.
  kCausal,
  kBooleanMask,
  kAdditiveMask,
  kGroupedHeads,
  kScale,
  /// Values of another width than the keys.
  kValueWidth,
  kWindow,
  kSoftcap,
  kSinks,
  // Convolution's.
  kBias,
  kStride,
  kPadding,
  kDilation,
  kGroups,
};

/// Makes a factor's elements codes: `(code - zero_point) * scale`. An i32 output takes no scales.
struct SweepQuantization {
  /// How many rows of A or columns of B, and how many values of k, share a scale; 0 stands for all.
  /// The last block may be incomplete.
  std::int64_t block_lines = 1;
  std::int64_t block_k = 0;
  /// One for each scale, of the codes' dtype, or in a byte of its own for packed codes.
  bool has_zero_points = false;
  /// 4-bit codes, two to a u8 along k, the low half first. The factor's dtype is then ignored, K is
  /// even, and only layouts that are contiguous along k are used.
  std::optional<CodeType> packed = std::nullopt;
  /// A float, or u8 for e8m0.
  DType scale_dtype = DType::kF32;
};

struct SweepOptions {
  /// Any but kMatmul and kGroupedMm.
  OperationKind operation = OperationKind::kMm;
  DType input_dtype = DType::kF32;
  /// Unset, these are `input_dtype`; the output of integers is i32, and of a quantised A f32. A
  /// bias has the output's dtype. Attention's keys and values have `b_dtype`. Beside a quantised
  /// factor, an i8 or u8 output is the result rounded and clamped, and its bias is f32.
  std::optional<DType> b_dtype = std::nullopt;
  std::optional<DType> output_dtype = std::nullopt;
  std::optional<Arithmetic> arithmetic = std::nullopt;

  /// What the kernel supports, the plainest first. The default layouts are those of BLAS.
  std::vector<SweepLayout> a_layouts = blas_layouts();
  std::vector<SweepLayout> b_layouts = blas_layouts();
  std::vector<SweepLayout> c_layouts = blas_layouts();
  std::vector<DataKind> data = {kAllDataKinds.begin(), kAllDataKinds.end()};
  /// For addmm and baddbmm. Where beta is 0, a float bias holds NaN.
  std::vector<Scalars> scalars = {{1, 1}, {2, -3}, {-1, 0}, {0, 2}};
  std::vector<SweepBias> biases = {SweepBias::kPerColumn, SweepBias::kPerRow,
                                   SweepBias::kPerElement};

  /// Extents cluster around powers of two up to this, which may be up to 65,537. One large extent
  /// keeps the others small. Of a convolution it bounds the outputs, not the image.
  std::int64_t max_extent = 1025;
  /// Each up to 1,024 and `max_extent`.
  std::int64_t m_multiple = 1;
  std::int64_t n_multiple = 1;
  std::int64_t k_multiple = 1;
  bool includes_empty = true;

  std::int64_t cases = 500;
  std::uint64_t seed = 1;

  /// For products. The codes have the factor's dtype.
  std::optional<SweepQuantization> a_quantization = std::nullopt;
  std::optional<SweepQuantization> b_quantization = std::nullopt;

  /// By default, those of PyTorch's scaled_dot_product_attention and conv2d.
  std::vector<SweepFeature> features = {
      SweepFeature::kCausal,       SweepFeature::kBooleanMask, SweepFeature::kAdditiveMask,
      SweepFeature::kGroupedHeads, SweepFeature::kScale,       SweepFeature::kValueWidth,
      SweepFeature::kBias,         SweepFeature::kStride,      SweepFeature::kPadding,
      SweepFeature::kDilation,     SweepFeature::kGroups};
  /// These hold in every case of attention, or of convolution.
  CausalAlign causal_align = CausalAlign::kTopLeft;
  int spatial_axes = 2;
  bool transposed = false;

  static std::vector<SweepLayout> blas_layouts() {
    return {SweepLayout::kRowMajor, SweepLayout::kColumnMajor, SweepLayout::kPaddedRowMajor,
            SweepLayout::kPaddedColumnMajor};
  }
};

enum class SweepMask : std::uint8_t { kNone, kBoolean, kAdditive };

/// With the options, this fixes every byte that the kernel is given.
///
/// Attention has m queries and n keys of width k. Each group of a convolution has k input and n
/// output channels.
struct SweepCase {
  std::int64_t batch = 1;
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;
  SweepLayout a_layout = SweepLayout::kRowMajor;
  SweepLayout b_layout = SweepLayout::kRowMajor;
  SweepLayout c_layout = SweepLayout::kRowMajor;
  /// `b` has a batch stride of 0. Only layouts that are not contiguous get this.
  bool shares_b = false;
  DataKind data = DataKind::kNormal;
  Scalars scalars = {};
  SweepBias bias_kind = SweepBias::kPerColumn;
  std::uint64_t seed = 0;

  /// 0 unless this is attention.
  std::int64_t key_heads = 0;
  std::int64_t heads_per_key = 1;
  /// 0 stands for k.
  std::int64_t value_width = 0;
  /// Under SweepBias::kPerColumn, all heads and queries of a batch share one row of the mask.
  SweepMask mask_kind = SweepMask::kNone;
  bool has_sinks = false;
  /// Only a KernelCall holds the sinks.
  AttentionOptions attention = {};

  /// The spatial extents of a convolution's input and weight.
  Shape image = {};
  Shape taps = {};
  bool has_bias = false;
  ConvolutionOptions convolution = {};
};

/// What the kernel must compute. Each view's `data` points to its first element, and stays valid
/// while any copy of the call exists.
struct KernelCall : SweepCase {
  /// [m, k] and [k, n], after a batch axis in bmm and baddbmm. In linear, `b` is [n, k]. They are
  /// attention's queries and keys, [batch, heads, tokens, k], and a convolution's input and weight.
  TensorView a;
  TensorView b;
  /// It has the shape of `c`, except that linear and convolution have one value for each output.
  std::optional<TensorView> bias;
  MutableView c;

  /// Of quantised factors: contiguous, with the factor's axes and an entry for each block.
  std::optional<TensorView> a_scales = std::nullopt;
  std::optional<TensorView> a_zero_points = std::nullopt;
  std::optional<TensorView> b_scales = std::nullopt;
  std::optional<TensorView> b_zero_points = std::nullopt;

  /// Of attention. The mask has the shape of the scores.
  std::optional<TensorView> value = std::nullopt;
  std::optional<TensorView> mask = std::nullopt;

  /// For the library's own use.
  std::shared_ptr<void> detail_memory = {};
};

enum class Defect : std::uint8_t {
  kNone,
  kWrongValues,
  /// Some elements of the output keep whatever they held.
  kUnwrittenOutput,
  /// The result is right only if the output starts as zeros.
  kReadsOutput,
  /// The result is right only if the memory around and between the inputs' elements is zero.
  kReadsOutsideInput,
  kWritesOutsideOutput,
  kWritesToInput,
};

struct [[nodiscard]] SweepReport {
  /// kInconclusive if no case failed but some could not be judged, or if the kernel ran none.
  Verdict verdict = Verdict::kError;
  /// Not ok exactly when the verdict is kError.
  Status status = {};
  std::uint64_t seed = 0;
  std::int64_t passed_cases = 0;
  /// Those for which the kernel returned false.
  std::int64_t declined_cases = 0;
  std::int64_t inconclusive_cases = 0;

  Defect defect = Defect::kNone;
  /// The failing case, shrunk until no one extent, layout or kind of data can be made plainer.
  /// Without a failure it is the first inconclusive case.
  SweepCase smallest = {};
  /// What `verify` says about that case. It passes if only memory was damaged.
  Report report = {};
  /// Tiny cases show no pattern, so this may be about a larger one with the same defect.
  Diagnosis diagnosis = {};
  SweepCase diagnosed = {};

  [[nodiscard]] bool ok() const noexcept { return verdict == Verdict::kPass; }
};

inline namespace MATCHECK_MODE {

/// The output starts as NaN, and every tensor lies in a guard zone of at least 16 rows. Each result
/// is verified exhaustively. The kernel may return false to decline a case. A crash is not caught:
/// log `to_string(call)` to find its case.
MATCHECK_API SweepReport sweep(KernelRef<KernelCall> kernel, const SweepOptions& options = {});

/// Runs one case, as for a debugger or a regression test.
MATCHECK_API SweepReport sweep_case(KernelRef<KernelCall> kernel, const SweepCase& setup,
                                    const SweepOptions& options = {});

[[nodiscard]] MATCHECK_API std::string to_string(const SweepCase& setup);
/// Several lines, with no final newline.
[[nodiscard]] MATCHECK_API std::string to_string(const SweepReport& report);

}  // namespace MATCHECK_MODE
}  // namespace matcheck

#ifndef MATCHECK_COMPILED
#include "matcheck/testing/sweep-inl.h"
#endif
