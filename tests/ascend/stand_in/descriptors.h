#pragma once

#include <cstdint>
#include <vector>

#include "device.h"

namespace stand_in {

using Extents = std::vector<std::int64_t>;

enum DataType : int { kFloat = 0, kFloat16 = 1, kUint8 = 4, kDouble = 11, kBool = 12, kBf16 = 27 };

struct Tensor {
  Extents shape;
  Extents strides;
  Extents storage;
  int dtype;
  int format;
  std::int64_t offset;
  void* data;
};

struct Descriptors {
  Registry<Tensor> tensors;
  Registry<float> scalars;
  Registry<Extents> arrays;
};

Descriptors& descriptors();

std::int64_t count_of(const Extents& shape);
Extents contiguous_strides(const Extents& shape);

}  // namespace stand_in
