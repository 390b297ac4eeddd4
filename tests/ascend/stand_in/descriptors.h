#pragma once

#include <cstdint>
#include <vector>

#include "device.h"

namespace stand_in {

using Extents = std::vector<std::int64_t>;

enum DataType : int {
  kFloat = 0,
  kFloat16 = 1,
  kInt32 = 3,
  kUint8 = 4,
  kInt64 = 9,
  kDouble = 11,
  kBool = 12,
  kBf16 = 27
};

struct Tensor {
  Extents shape;
  Extents strides;
  Extents storage;
  int dtype;
  int format;
  std::int64_t offset;
  void* data;
};

struct Scalar {
  double value;
  bool is_integer;
};

struct Descriptors {
  Registry<Tensor> tensors;
  Registry<Scalar> scalars;
  Registry<Extents> arrays;
};

Descriptors& descriptors();

std::int64_t count_of(const Extents& shape);
Extents contiguous_strides(const Extents& shape);

}  // namespace stand_in
