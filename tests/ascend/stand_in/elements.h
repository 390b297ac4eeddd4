#pragma once

// Reads and writes the elements of tensors on the stand-in device, as f32.

#include <vector>

#include "descriptors.h"

namespace stand_in {

std::int64_t item_bytes(int dtype);
bool is_contiguous(const Tensor& tensor);
/// The addresses that a tensor spans.
std::pair<const std::byte*, const std::byte*> span_of(const Tensor& tensor);

/// Broadcast to `shape`, in row-major order.
std::vector<float> load(const Tensor& tensor, const Extents& shape);
/// What a cast to f16 and back gives.
float through_f16(float value);
void store(const std::vector<float>& values, const Tensor& tensor);

}  // namespace stand_in
