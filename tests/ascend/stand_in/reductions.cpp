// Operators that work along an axis.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "executors.h"

namespace stand_in {
namespace {

using Line = std::span<float>;

/// `reduce(line, lines)` gets one line along the axis, which it may change, and their number.
template <class Reduce>
Computation reduction_of(const Tensor* x, const Extents* axes, bool keeps, const Tensor* out,
                         Reduce reduce) {
  const Extents along = descriptors().arrays.get(axes);
  const Tensor& input = known(x);
  demand(along.size() == 1 && !keeps && 0 <= along[0] && along[0] < std::ssize(input.shape),
         "the stand-in reduces one axis, and drops it");
  demand(known(out).dtype == kFloat, "narrower results would round");
  Extents kept = input.shape;
  kept.erase(kept.begin() + along[0]);
  demand(known(out).shape == kept, "the output must lack that axis");
  const std::int64_t length = input.shape.begin()[along[0]];
  const std::int64_t step = contiguous_strides(input.shape).begin()[along[0]];
  return [input, result = known(out), lines = count_of(kept), length, step, reduce] {
    std::vector<float> values = load<float>(input, input.shape);
    std::vector<float> line(static_cast<std::size_t>(length));
    std::vector<float> results;
    for (std::int64_t index = 0; index < lines; ++index) {
      float* const first = values.data() + index / step * step * length + index % step;
      for (std::int64_t place = 0; step > 1 && place < length; ++place)
        line.begin()[place] = first[place * step];
      results.push_back(reduce(Line(step > 1 ? line.data() : first, line.size()), lines));
    }
    store(results, result);
  };
}

/// The order depends on the shape, as a real tiling's would.
float sum_of(Line line, std::int64_t lines) {
  const auto lanes = static_cast<std::size_t>(1 + (7 * lines + std::ssize(line)) % 16);
  std::array<float, 16> sums = {};
  for (std::size_t first = 0; first < line.size(); first += lanes) {
    const std::size_t count = std::min(lanes, line.size() - first);
    for (std::size_t lane = 0; lane < count; ++lane) sums[lane] += line[first + lane];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

/// Whether a NaN carries is not documented, so here it depends on the shape.
float max_of(Line line, std::int64_t /*lines*/) {
  return std::accumulate(line.begin(), line.end(), line[0], [&](float largest, float value) {
    const bool carries = line.size() % 2 == 0 && (std::isnan(value) || std::isnan(largest));
    return carries ? NAN : std::fmax(largest, value);
  });
}

/// The order of ties is not documented, so here the last comes first.
void rank(const Tensor& input, const Tensor& largest, const Tensor& places) {
  const std::vector<float> all = load<float>(input, input.shape);
  demand(std::none_of(all.begin(), all.end(), [](float x) { return std::isnan(x); }),
         "a NaN has no documented rank");
  std::vector<float> values;
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> order(static_cast<std::size_t>(input.shape.back()));
  for (auto line = all.begin(); line != all.end(); line += input.shape.back()) {
    std::iota(order.rbegin(), order.rend(), 0);
    std::stable_sort(order.begin(), order.end(), [&](auto x, auto y) { return line[x] > line[y]; });
    std::for_each_n(order.begin(), largest.shape.back(), [&](std::int64_t index) {
      values.push_back(line[index]);
      indices.push_back(index);
    });
  }
  store(values, largest);
  store(indices, places);
}

void select(const Tensor& input, std::int64_t axis, const Tensor& places, const Tensor& result) {
  const std::int64_t extent = input.shape.begin()[axis];
  const std::int64_t inner = contiguous_strides(input.shape).begin()[axis];
  const std::int64_t moved = panel().bytes_moved;
  const std::vector<float> all = load<float>(input, input.shape);
  // It reads only what it takes, but from a contiguous copy of a strided input.
  const std::int64_t copied = is_contiguous(input) ? 0 : 2 * count_of(input.shape);
  panel().bytes_moved = moved + (copied + count_of(result.shape)) * item_bytes(input.dtype);
  const std::vector<std::int64_t> indices = load<std::int64_t>(places, places.shape);
  std::vector<float> values;
  for (auto outer = all.begin(); outer != all.end(); outer += extent * inner) {
    for (const std::int64_t index : indices) {
      demand(0 <= index && index < extent, "an index must lie within the axis");
      values.insert(values.end(), outer + index * inner, outer + (index + 1) * inner);
    }
  }
  store(values, result);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): Huawei chooses these names.
extern "C" {

int aclnnReduceSumGetWorkspaceSize(const Tensor* x, const Extents* axes, bool keeps, int dtype,
                                   Tensor* out, std::uint64_t* bytes, Executor** executor) {
  return plan(__func__, {x}, {out}, bytes, executor, [&] {
    demand(dtype == kFloat, "narrower sums would round");
    return reduction_of(x, axes, keeps, out, sum_of);
  });
}
MATCHECK_SECOND_PHASE(aclnnReduceSum)

int aclnnAmaxGetWorkspaceSize(const Tensor* x, const Extents* axes, bool keeps, Tensor* out,
                              std::uint64_t* bytes, Executor** executor) {
  return plan(__func__, {x}, {out}, bytes, executor, [&] {
    demand(known(out).dtype == known(x).dtype, "the dtypes must be equal");
    return reduction_of(x, axes, keeps, out, max_of);
  });
}
MATCHECK_SECOND_PHASE(aclnnAmax)

/// As on A2 and later, it widens 16-bit floats without a copy.
int aclnnLinalgVectorNormGetWorkspaceSize(const Tensor* x, const Scalar* order, const Extents* axes,
                                          bool keeps, int dtype, Tensor* out, std::uint64_t* bytes,
                                          Executor** executor) {
  return plan(__func__, {x}, {out}, bytes, executor, [&] {
    const double p = descriptors().scalars.get(order).value;
    demand(!is_first_generation(), "the 310P lacks it");
    demand(dtype == kFloat && (p == 1 || p == 2), "the stand-in has the L1 and L2 norms, in f32");
    return reduction_of(x, axes, keeps, out, [squares = p == 2](Line line, std::int64_t lines) {
      for (float& value : line) value = squares ? value * value : std::abs(value);
      return squares ? std::sqrt(sum_of(line, lines)) : sum_of(line, lines);
    });
  });
}
MATCHECK_SECOND_PHASE(aclnnLinalgVectorNorm)

int aclnnTopkGetWorkspaceSize(const Tensor* x, std::int64_t count, std::int64_t axis, bool largest,
                              bool sorted, Tensor* values, Tensor* places, std::uint64_t* bytes,
                              Executor** executor) {
  return plan(__func__, {x}, {values, places}, bytes, executor, [&]() -> Computation {
    Extents shape = known(x).shape;
    demand(largest && sorted && axis == std::ssize(shape) - 1 && count <= shape.back(),
           "the stand-in sorts the largest of the last axis");
    shape.back() = count;
    demand(known(x).dtype == kFloat && known(values).dtype == kFloat &&
               known(places).dtype == kInt64 && known(values).shape == shape &&
               known(places).shape == shape,
           "the outputs must be f32 and i64, with k along the axis");
    return [input = known(x), first = known(values), second = known(places)] {
      rank(input, first, second);
    };
  });
}
MATCHECK_SECOND_PHASE(aclnnTopk)

int aclnnIndexSelectGetWorkspaceSize(const Tensor* x, std::int64_t axis, const Tensor* places,
                                     Tensor* out, std::uint64_t* bytes, Executor** executor) {
  return plan(__func__, {x, places}, {out}, bytes, executor, [&]() -> Computation {
    Extents shape = known(x).shape;
    demand(0 <= axis && axis < std::ssize(shape) && known(places).shape.size() == 1 &&
               known(places).dtype == kInt64,
           "the axis must exist, and the index be a line of i64");
    shape.begin()[axis] = known(places).shape[0];
    demand(known(out).shape == shape && known(out).dtype == known(x).dtype,
           "the output must have the input's dtype, and the index's length along the axis");
    return [input = known(x), axis, index = known(places), result = known(out)] {
      select(input, axis, index, result);
    };
  });
}
MATCHECK_SECOND_PHASE(aclnnIndexSelect)

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace stand_in
