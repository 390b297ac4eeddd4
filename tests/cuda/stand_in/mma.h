#pragma once

#include "cuda/stand_in/blocks.h"

namespace cuda_stand_in {

/// mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32, which src/cuda/kernels.cu describes.
void mma_tf32(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2], Place place = {});

}  // namespace cuda_stand_in
