#pragma once

// Reads and writes the elements of tensors on the stand-in device, as float or int64_t.

#include <vector>

#include "descriptors.h"

namespace stand_in {

std::int64_t item_bytes(int dtype);
bool is_contiguous(const Tensor& tensor);
/// The addresses that a tensor spans.
std::pair<const std::byte*, const std::byte*> span_of(const Tensor& tensor);

/// Broadcast to `shape`, in row-major order.
template <class T>
std::vector<T> load(const Tensor& tensor, const Extents& shape);
template <class T>
void store(const std::vector<T>& values, const Tensor& tensor);
/// What a cast to a 16-bit float and back gives.
float rounded_to(int dtype, float value);

}  // namespace stand_in
