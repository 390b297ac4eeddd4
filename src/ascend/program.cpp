#include "ascend/program.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <numeric>
#include <tuple>

namespace matcheck::detail::cann {
namespace {

/// CANN wants a tensor's base at a multiple of this.
constexpr std::int64_t kConstantAlignment = 32;

Shape broadcast_shape(std::initializer_list<Array> arrays) {
  Shape shape;
  for (const Array& x : arrays) {
    if (x.shape.rank() > shape.rank()) shape = x.shape;
  }
  for (const Array& x : arrays) {
    for (int axis = 0, joined = shape.rank() - x.shape.rank(); axis < x.shape.rank(); ++axis)
      shape[joined + axis] = std::max(shape[joined + axis], x.shape[axis]);
  }
  return shape;
}

using AxisOrder = std::array<int, kMaxRank>;

/// From the largest stride to the smallest.
AxisOrder memory_order(const Array& x) {
  AxisOrder order = {};
  std::iota(order.begin(), order.end(), 0);
  if (x.is_dense()) return order;
  std::stable_sort(order.begin(), order.begin() + x.shape.rank(),
                   [&](int left, int right) { return x.strides[left] > x.strides[right]; });
  return order;
}

Array permuted(const Array& x, const AxisOrder& order) {
  Array result = x;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    result.shape[axis] = x.shape[order.begin()[axis]];
    result.strides[axis] = x.strides[order.begin()[axis]];
  }
  return result;
}

}  // namespace

Array Program::external(Address address, DType dtype, const Shape& shape, const Shape& strides) {
  Array x = temporary(dtype, shape);
  if (strides.rank() > 0) x.strides = strides;
  buffers_.back() = {.memory = address.pointer(), .is_needed = true};
  return x;
}

Array Program::temporary(DType dtype, const Shape& shape) {
  buffers_.push_back({.bytes = element_count(shape) * size_bytes(dtype)});
  return {this, static_cast<int>(buffers_.size() - 1), dtype, 0, shape, row_major_strides(shape)};
}

Array Program::constants(DType dtype, std::span<const std::byte> bytes) {
  const std::int64_t first = std::ssize(constants_);
  constants_.insert(constants_.end(), bytes.begin(), bytes.end());
  constants_.resize(static_cast<std::size_t>(round_up(std::ssize(constants_), kConstantAlignment)));
  return {this, 0, dtype, first / size_bytes(dtype), {std::ssize(bytes) / size_bytes(dtype)}, {1}};
}

Array Program::number(DType dtype, std::int64_t bits) {
  const auto [entry, is_new] = numbers_.try_emplace({dtype, bits});
  const auto bytes = static_cast<std::size_t>(size_bytes(dtype));
  if (is_new) entry->second = constants(dtype, std::as_bytes(std::span(&bits, 1)).first(bytes));
  return entry->second;
}

Array Program::record(Step step) { return steps_.emplace_back(std::move(step)).arrays.back(); }

void Program::write(const Array& to, const Array& from) {
  record({{expanded(from, to.shape), to}, [](Operators& ops, Views x) { ops.cast(x[0], x[1]); }});
}

Array Program::cast(const Array& x, DType dtype) {
  if (x.dtype == dtype && x.is_dense()) return x;
  const Array result = temporary(dtype, x.shape);
  write(result, x);
  return result;
}

Array Program::reshaped(const Array& x, const Shape& shape) {
  Array result = cast(x, x.dtype);
  result.shape = shape;
  result.strides = row_major_strides(shape);
  return result;
}

Array Program::compact(const Array& x) {
  return permuted(x, memory_order(x)).is_dense() ? x : cast(x, x.dtype);
}

Array Program::map(Unary op, const Array& x) {
  return record({{x, temporary(x.dtype, x.shape)},
                 [op](Operators& ops, Views all) { ops.call(ops.api().*op, all[0], all[1]); }});
}

Array Program::map(Binary op, DType dtype, const Array& x, const Array& y) {
  return record(
      {{x, y, temporary(dtype, broadcast_shape({x, y}))},
       [op](Operators& ops, Views all) { ops.call(ops.api().*op, all[0], all[1], all[2]); }});
}

Array Program::map(Scaled op, const Array& x, const Array& y) {
  return record(
      {{x, y, temporary(x.dtype, broadcast_shape({x, y}))}, [op](Operators& ops, Views all) {
         ops.call(ops.api().*op, all[0], all[1], Scalar{std::int64_t{1}}, all[2]);
       }});
}

Array Program::where(const Array& condition, const Array& if_so, const Array& if_not) {
  const Array result = temporary(if_so.dtype, broadcast_shape({condition, if_so, if_not}));
  write_where(result, condition, if_so, if_not);
  return result;
}

void Program::write_where(const Array& to, const Array& condition, const Array& if_so,
                          const Array& if_not) {
  record({{condition, if_so, if_not, to}, [](Operators& ops, Views x) {
            ops.call(ops.api().aclnnSWhere, x[0], x[1], x[2], x[3]);
          }});
}

/// CANN copies a transposed input first, so `body(x, axis)` gets it as it lies in memory.
template <class Body>
Array Program::in_memory_order(const Array& x, int axis, const Body& body) {
  const AxisOrder order = memory_order(x);
  AxisOrder inverse = {};
  for (int place = 0; place < kMaxRank; ++place) inverse.begin()[order.begin()[place]] = place;
  return permuted(body(permuted(x, order), inverse.begin()[axis]), inverse);
}

Array Program::reduce(Reduction kind, const Array& x, int axis) {
  return in_memory_order(x, axis, [&](const Array& input, int along) {
    Shape shape = input.shape;
    shape[along] = 1;
    const Array result = temporary(DType::kF32, shape);
    record({{input, without_axis(result, along)}, [kind, along](Operators& ops, Views all) {
              if (kind == Reduction::kSum) return ops.sum(all[0], along, all[1]);
              if (kind == Reduction::kMax) return ops.max(all[0], along, all[1]);
              const Scalar order = {kind == Reduction::kNorm ? 2.0F : 1.0F};
              ops.call(ops.api().aclnnLinalgVectorNorm, all[0], order, Axis{along}, false,
                       int{kFloat}, all[1]);
            }});
    return result;
  });
}

Array Program::select(const Array& x, int axis, const Array& places) {
  return in_memory_order(x, axis, [&](const Array& input, int along) {
    Shape shape = input.shape;
    shape[along] = places.shape[0];
    return record({{input, places, temporary(x.dtype, shape)}, [along](Operators& ops, Views all) {
                     ops.call(ops.api().aclnnIndexSelect, all[0], along, all[1], all[2]);
                   }});
  });
}

Program::Ranking Program::rank(const Array& x, std::int64_t count) {
  const int last = x.shape.rank() - 1;
  Shape shape = x.shape;
  shape[last] = count;
  const Ranking ranking = {temporary(x.dtype, shape), temporary(DType::kI64, shape)};
  record({{x, ranking.values, ranking.places},
          [count, last](Operators& ops, Views all) {
            ops.call(ops.api().aclnnTopk, all[0], count, last, /*largest*/ true, /*sorted*/ true,
                     all[1], all[2]);
          },
          /*outputs=*/2});
  return ranking;
}

Array Program::count_to(DType dtype, std::int64_t count) {
  return record({{temporary(dtype, {count})}, [count](Operators& ops, Views all) {
                   ops.call(ops.api().aclnnArange, Scalar{std::int64_t{0}}, Scalar{count},
                            Scalar{std::int64_t{1}}, all[0]);
                 }});
}

Array Program::multiply(const Array& x, const Array& y) {
  return record(
      {{x, y, temporary(DType::kF32, {x.shape[0], y.shape[1]})}, [](Operators& ops, Views all) {
         ops.call(ops.api().aclnnMm, all[0], all[1], all[2], kKeepDtype);
       }});
}

void Program::find_needed_steps() {
  for (std::size_t index = steps_.size(); index-- > 0;) {
    Step& step = steps_[index];
    step.is_needed =
        std::any_of(step.arrays.end() - step.outputs, step.arrays.end(),
                    [&](const Array& x) { return buffers_.begin()[x.buffer].is_needed; });
    if (!step.is_needed) continue;
    for (const Array& x : step.arrays) {
      Buffer& buffer = buffers_.begin()[x.buffer];
      if (!std::exchange(buffer.is_needed, true)) buffer.last_step = index;
    }
  }
}

void Program::queue_needed_steps(Operators& ops) {
  std::multimap<std::int64_t, void*> spare;
  const auto place = [&](Buffer& buffer) {
    // A much larger block is left for a temporary of its own size.
    const auto block = spare.lower_bound(buffer.bytes);
    if (block == spare.end() || block->first > 2 * buffer.bytes + kSlackBytes) {
      buffer.memory = const_cast<void*>(ops.temporary(DType::kU8, {buffer.bytes}).data);
      return;
    }
    std::tie(buffer.bytes, buffer.memory) = *block;
    spare.erase(block);
  };
  std::vector<TensorView> views;
  for (std::size_t index = 0; index < steps_.size() && ops.status().ok(); ++index) {
    const Step& step = steps_[index];
    if (!step.is_needed) continue;
    views.clear();
    for (const Array& x : step.arrays) {
      Buffer& buffer = buffers_.begin()[x.buffer];
      if (buffer.memory == nullptr) place(buffer);
      views.push_back(view(buffer.memory, x.dtype, x.shape, x.is_dense() ? Shape() : x.strides));
      views.back().offset_bytes = x.offset * size_bytes(x.dtype);
    }
    step.queue(ops, views);
    for (const Array& x : step.arrays) {
      Buffer& buffer = buffers_.begin()[x.buffer];
      if (buffer.bytes > 0 && buffer.last_step == index)
        spare.emplace(std::exchange(buffer.bytes, 0), buffer.memory);
    }
  }
}

Status Program::run(Operators& ops, Sender& sender) {
  if (has_branched_) {
    return failure(StatusCode::kUnsupported, "rules",
                   "one branches on the data; expected a choice");
  }
  const Result<Address> place = sender.send(constants_);
  if (!place) return place.status();
  buffers_.front().memory = place->pointer();
  find_needed_steps();
  queue_needed_steps(ops);
  return ops.status();
}

}  // namespace matcheck::detail::cann
