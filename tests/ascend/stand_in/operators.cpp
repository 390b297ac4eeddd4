// The vector operators, which checks are composed of, and the matrix product that they check.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "elements.h"

namespace stand_in {
namespace {

using Values = std::vector<float>;
using Inputs = std::vector<const Tensor*>;

struct Executor {
  /// They must live until the second phase has returned.
  Inputs tensors;
  std::uint64_t workspace_bytes;
  std::function<void()> work;
};

Registry<Executor>& executors() {
  static Registry<Executor> instance;
  return instance;
}

Tensor copy_of(const Tensor* tensor) { return descriptors().tensors.get(tensor); }

bool overlap(std::pair<const std::byte*, const std::byte*> left,
             std::pair<const std::byte*, const std::byte*> right) {
  return left.first < right.second && right.first < left.second;
}

/// The first phase. `prepare()` checks the operator's own rules and returns its computation.
template <class Prepare>
int plan(const char* function, Inputs tensors, const Tensor* out, std::uint64_t* workspace_bytes,
         Executor** executor, const Prepare& prepare) {
  return enter(function, true, [&] {
    demand(is_initialized(), "aclInit and aclnnInit must come first");
    const Tensor result = copy_of(out);
    demand(is_contiguous(result), "the output must be contiguous");
    std::int64_t bytes = 32;
    for (const Tensor* const input : tensors) {
      const Tensor x = copy_of(input);
      demand(x.format == 2 && (x.storage.size() == 1 || x.storage == x.shape),
             "operators give wrong numbers on FRACTAL_NZ");
      demand(x.dtype != kDouble, "f64 would run on the general-purpose cores");
      demand(!x.shape.empty() && count_of(x.shape) > 0, "inputs must have an axis and elements");
      demand(!overlap(span_of(x), span_of(result)), "the output must not overlap an input");
      if (!is_contiguous(x) || x.dtype != result.dtype) bytes += 4 * count_of(x.shape);
    }
    tensors.push_back(out);
    *workspace_bytes = static_cast<std::uint64_t>(bytes);
    *executor = executors().create(
        {tensors, *workspace_bytes, [compute = prepare(), result] { store(compute(), result); }});
  });
}

int run(const char* function, void* workspace, std::uint64_t bytes, Executor* executor,
        void* stream) {
  const int code = enter(function, true, [&] {
    const Executor& planned = executors().get(executor);
    demand(
        bytes == planned.workspace_bytes && reinterpret_cast<std::uintptr_t>(workspace) % 32 == 0,
        "the workspace must be aligned, and of the planned size");
    const auto* const first = static_cast<const std::byte*>(workspace);
    for (const Tensor* const tensor : planned.tensors) {
      demand(!overlap(span_of(copy_of(tensor)), {first, first + bytes}),
             "the workspace must be free");
    }
    enqueue(stream, [=, work = planned.work] {
      std::memset(resolve(workspace, bytes), 0xff, bytes);
      work();
    });
  });
  // An executor is single-use, and freed after a failure too.
  executors().destroy(executor);
  return code;
}

template <class Map>
auto map_of(const Tensor* x, const Tensor* out, Map map) {
  demand(copy_of(x).shape == copy_of(out).shape, "the shapes must be equal");
  return [input = copy_of(x), map] {
    Values values = load(input, input.shape);
    std::transform(values.begin(), values.end(), values.begin(), map);
    return values;
  };
}

template <class Combine>
auto combination_of(const Tensor* x, const Tensor* y, const Tensor* out, Combine combine) {
  const Extents shape = copy_of(out).shape;
  Extents joined(shape.size(), 1);
  for (const Tensor& input : {copy_of(x), copy_of(y)}) {
    demand(input.dtype == kFloat && copy_of(out).dtype == kFloat, "narrower types would round");
    demand(input.shape.size() <= shape.size(), "the output must have the inputs' rank");
    std::transform(input.shape.rbegin(), input.shape.rend(), joined.rbegin(), joined.rbegin(),
                   [](auto extent, auto other) {
                     demand(extent == other || extent == 1 || other == 1,
                            "the inputs must broadcast");
                     return std::max(extent, other);
                   });
  }
  demand(joined == shape, "the output must have the broadcast shape");
  return [left = copy_of(x), right = copy_of(y), shape, combine] {
    Values values = load(left, shape);
    std::transform(values.begin(), values.end(), load(right, shape).begin(), values.begin(),
                   combine);
    return values;
  };
}

/// `reduce(values, shape)` gets one line along the axis, and the number and length of the lines.
template <class Reduce>
auto reduction_of(const Tensor* x, const Extents* axes, bool keeps, const Tensor* out,
                  Reduce reduce) {
  const Extents along = descriptors().arrays.get(axes);
  Tensor input = copy_of(x);
  demand(along.size() == 1 && !keeps && 0 <= along[0] && along[0] < std::ssize(input.shape),
         "the stand-in reduces one axis, and drops it");
  Extents kept = input.shape;
  kept.erase(kept.begin() + along[0]);
  demand(copy_of(out).shape == kept, "the output must lack that axis");
  const Extents lines = {count_of(kept), input.shape.begin()[along[0]]};
  const std::int64_t step = contiguous_strides(input.shape).begin()[along[0]];
  return [input, lines, step, reduce] {
    const Values values = load(input, input.shape);
    Values line(static_cast<std::size_t>(lines[1]));
    Values results;
    for (std::int64_t index = 0; index < lines[0]; ++index) {
      const float* const first = values.data() + index / step * step * lines[1] + index % step;
      for (std::int64_t place = 0; place < lines[1]; ++place)
        line.begin()[place] = first[place * step];
      results.push_back(reduce(line.data(), lines));
    }
    return results;
  };
}

/// The order depends on the shape, as a real tiling's would.
float sum_of(const float* values, const Extents& shape) {
  const auto lanes = static_cast<std::size_t>(1 + (7 * shape[0] + shape[1]) % 16);
  std::array<float, 16> sums = {};
  for (std::size_t index = 0, lane = 0; index < static_cast<std::size_t>(shape[1]); ++index) {
    sums.at(lane) += values[index];
    lane = lane + 1 == lanes ? 0 : lane + 1;
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

/// Whether a NaN carries is not documented, so here it depends on the shape.
float max_of(const float* values, const Extents& shape) {
  return std::accumulate(values, values + shape[1], values[0], [&](float largest, float value) {
    const bool carries = shape[1] % 2 == 0 && (std::isnan(value) || std::isnan(largest));
    return carries ? NAN : std::fmax(largest, value);
  });
}

enum MathType : std::int8_t { kKeepDtype, kAllowLessPrecision, kUseFp16 };

/// The first generation casts f32 factors to f16. On later chips kUseFp16 does, and the result too.
auto product_of(const Tensor* a, const Tensor* b, const Tensor* out, std::int8_t math) {
  const Tensor left = copy_of(a);
  const Tensor right = copy_of(b);
  demand(left.shape.size() == 2 && right.shape.size() == 2 && left.shape[1] == right.shape[0] &&
             copy_of(out).shape == Extents{left.shape[0], right.shape[1]},
         "the stand-in multiplies two matrices that fit");
  demand(left.dtype == right.dtype && left.dtype == copy_of(out).dtype, "the dtypes must be equal");
  const bool is_f32 = left.dtype == kFloat;
  const bool casts =
      is_f32 && (math == kUseFp16 || (math == kAllowLessPrecision && is_first_generation()));
  demand(!is_f32 || casts || !is_first_generation(), "this chip multiplies f32 only in f16");
  demand(!is_f32 || casts || math == kKeepDtype, "the stand-in has no HF32");
  return [left, right, casts, casts_result = casts && !is_first_generation()] {
    const auto narrow = [](Values values, bool is_cast) {
      if (is_cast) std::transform(values.begin(), values.end(), values.begin(), through_f16);
      return values;
    };
    const Values rows = narrow(load(left, left.shape), casts);
    const Values columns = narrow(load(right, right.shape), casts);
    const auto k = static_cast<std::size_t>(right.shape[0]);
    const auto n = static_cast<std::size_t>(right.shape[1]);
    Values sums(rows.size() / k * n);
    for (std::size_t index = 0; index < rows.size(); ++index) {
      for (std::size_t j = 0; j < n; ++j)
        sums[index / k * n + j] += rows[index] * columns[index % k * n + j];
    }
    return narrow(sums, casts_result);
  };
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): Huawei chooses these names.
extern "C" {

int aclDestroyAclOpExecutor(Executor* executor) {
  return enter_to_free(__func__, false, [&] { executors().destroy(executor); });
}

int aclnnCastGetWorkspaceSize(const Tensor* x, int dtype, Tensor* out, std::uint64_t* bytes,
                              Executor** executor) {
  return plan(__func__, {x}, out, bytes, executor, [&] {
    demand(copy_of(out).dtype == dtype, "the output must have the dtype");
    return map_of(x, out, std::identity());
  });
}

int aclnnAbsGetWorkspaceSize(const Tensor* x, Tensor* out, std::uint64_t* bytes,
                             Executor** executor) {
  return plan(__func__, {x}, out, bytes, executor, [&] {
    demand(copy_of(out).dtype == copy_of(x).dtype, "the dtypes must be equal");
    return map_of(x, out, [](float value) { return std::abs(value); });
  });
}

int aclnnMulGetWorkspaceSize(const Tensor* x, const Tensor* y, Tensor* out, std::uint64_t* bytes,
                             Executor** executor) {
  return plan(__func__, {x, y}, out, bytes, executor,
              [&] { return combination_of(x, y, out, std::multiplies()); });
}

int aclnnSubGetWorkspaceSize(const Tensor* x, const Tensor* y, const float* alpha, Tensor* out,
                             std::uint64_t* bytes, Executor** executor) {
  return plan(__func__, {x, y}, out, bytes, executor, [&] {
    return combination_of(x, y, out,
                          [factor = descriptors().scalars.get(alpha)](float left, float right) {
                            return left - factor * right;
                          });
  });
}

int aclnnReduceSumGetWorkspaceSize(const Tensor* x, const Extents* axes, bool keeps, int dtype,
                                   Tensor* out, std::uint64_t* bytes, Executor** executor) {
  return plan(__func__, {x}, out, bytes, executor, [&] {
    demand(dtype == kFloat && copy_of(out).dtype == dtype, "narrower sums would round");
    return reduction_of(x, axes, keeps, out, sum_of);
  });
}

int aclnnAmaxGetWorkspaceSize(const Tensor* x, const Extents* axes, bool keeps, Tensor* out,
                              std::uint64_t* bytes, Executor** executor) {
  return plan(__func__, {x}, out, bytes, executor, [&] {
    demand(copy_of(out).dtype == copy_of(x).dtype, "the dtypes must be equal");
    return reduction_of(x, axes, keeps, out, max_of);
  });
}

int aclnnMmGetWorkspaceSize(const Tensor* a, const Tensor* b, Tensor* out, std::int8_t math,
                            std::uint64_t* bytes, Executor** executor) {
  return plan(__func__, {a, b}, out, bytes, executor, [&] { return product_of(a, b, out, math); });
}

int aclnnMatmulGetWorkspaceSize(const Tensor* a, const Tensor* b, Tensor* out, std::int8_t math,
                                std::uint64_t* bytes, Executor** executor) {
  return plan(__func__, {a, b}, out, bytes, executor, [&] { return product_of(a, b, out, math); });
}

#define MATCHECK_SECOND_PHASE(name)                                                  \
  int name(void* workspace, std::uint64_t bytes, Executor* executor, void* stream) { \
    return run(#name, workspace, bytes, executor, stream);                           \
  }
MATCHECK_SECOND_PHASE(aclnnCast)
MATCHECK_SECOND_PHASE(aclnnAbs)
MATCHECK_SECOND_PHASE(aclnnMul)
MATCHECK_SECOND_PHASE(aclnnSub)
MATCHECK_SECOND_PHASE(aclnnReduceSum)
MATCHECK_SECOND_PHASE(aclnnAmax)
MATCHECK_SECOND_PHASE(aclnnMm)
MATCHECK_SECOND_PHASE(aclnnMatmul)

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace stand_in
