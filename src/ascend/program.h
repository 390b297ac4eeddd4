#pragma once

// Records operators on arrays, and then queues those whose results are needed.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "ascend/array.h"
#include "ascend/operators.h"

namespace matcheck::detail::cann {

/// Only what reaches the caller's memory counts as needed, so a rule may compute more than is used.
/// Temporaries share workspace once their last reader is queued, and all constants go to the device
/// in one copy.
class Program {
 public:
  using Unary = Operator<In, Out> Api::*;
  using Binary = Operator<In, In, Out> Api::*;
  using Scaled = Operator<In, In, const aclScalar*, Out> Api::*;
  enum class Reduction : std::uint8_t { kSum, kMax, kSumOfSizes, kNorm };
  struct Ranking {
    Array values;
    Array places;
  };

  Program() = default;
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  /// Without strides it is dense. Steps read and write it in the order in which they were recorded.
  Array external(Address address, DType dtype, const Shape& shape, const Shape& strides = {});
  Array temporary(DType dtype, const Shape& shape);
  /// One line of these bytes.
  Array constants(DType dtype, std::span<const std::byte> bytes);
  Array number(DType dtype, std::int64_t bits);

  /// Converts and broadcasts.
  void write(const Array& to, const Array& from);
  /// Dense. It copies only if it has to.
  Array cast(const Array& x, DType dtype);
  Array reshaped(const Array& x, const Shape& shape);
  /// Dense in some order of its axes, which is all that reductions and products ask.
  Array compact(const Array& x);

  Array map(Unary op, const Array& x);
  Array map(Binary op, DType dtype, const Array& x, const Array& y);
  Array map(Scaled op, const Array& x, const Array& y);
  Array where(const Array& condition, const Array& if_so, const Array& if_not);
  /// `to` is dense.
  void write_where(const Array& to, const Array& condition, const Array& if_so,
                   const Array& if_not);

  /// The axis stays, with the extent 1. The last two kinds are among the matrix operators, and take
  /// 16-bit floats too.
  Array reduce(Reduction kind, const Array& x, int axis);
  /// `places` is a line of i64.
  Array select(const Array& x, int axis, const Array& places);
  /// The largest elements along the last axis, in descending order.
  Ranking rank(const Array& x, std::int64_t count);
  /// A line with 0, 1, 2 and so on.
  Array count_to(DType dtype, std::int64_t count);
  /// Of two compact matrices of one 16-bit dtype, in f32.
  Array multiply(const Array& x, const Array& y);

  /// Makes `run` fail. A rule has branched on a value that only the device knows.
  void note_branch() noexcept { has_branched_ = true; }

  Status run(Operators& ops, Sender& sender);

 private:
  using Views = std::span<const TensorView>;
  struct Buffer {
    void* memory = nullptr;
    /// Of a temporary.
    std::int64_t bytes = 0;
    bool is_needed = false;
    std::size_t last_step = 0;
  };
  struct Step {
    /// The outputs come last.
    std::vector<Array> arrays;
    std::function<void(Operators&, Views)> queue;
    std::ptrdiff_t outputs = 1;
    bool is_needed = false;
  };

  Array record(Step step);
  template <class Body>
  Array in_memory_order(const Array& x, int axis, const Body& body);
  void find_needed_steps();
  void queue_needed_steps(Operators& ops);

  /// The first holds the constants.
  std::vector<Buffer> buffers_ = {Buffer()};
  std::vector<Step> steps_;
  std::vector<std::byte> constants_;
  std::map<std::pair<DType, std::int64_t>, Array> numbers_;
  bool has_branched_ = false;
};

}  // namespace matcheck::detail::cann
