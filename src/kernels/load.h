// Reads elements of any dtype, stride and alignment as `real`, which is float or double.
//
// The files of this folder are both CUDA and OpenCL C. src/cuda/kernels.cu and
// src/opencl/prelude.cl define the capitalised words. A PHASE is what one thread does between two
// barriers; it must not ask for THREAD or GROUP.

typedef struct __attribute__((aligned(16))) {
  real v[kChunk];
} Chunk;

typedef struct __attribute__((aligned(16))) {
  float v[kChunk];
} Coefficients;

// What verify/detail/bounds/portable/ asks for. No device compiler is allowed to reorder sums.
INLINE real opaque(real value) { return value; }
INLINE bool is_finite(real value) { return isfinite(value); }
INLINE real smallest_normal() { return REAL_FROM_BITS((u64)1 << (sizeof(real) == 8 ? 52 : 23)); }

INLINE u64 load_bits(GLOBAL const u8* address, int bytes) {
  if (((size_t)address & (bytes - 1)) == 0) {
    if (bytes == 2) return *(GLOBAL const unsigned short*)address;
    if (bytes == 4) return *(GLOBAL const unsigned int*)address;
    if (bytes == 8) return *(GLOBAL const u64*)address;
  }
  u64 bits = 0;
  for (int index = 0; index < bytes; ++index) bits |= (u64)address[index] << (8 * index);
  return bits;
}

INLINE void store_bits(GLOBAL u8* address, int bytes, u64 bits) {
  for (int index = 0; index < bytes; ++index) address[index] = (u8)(bits >> (8 * index));
}

INLINE i64 decode_integer(u64 bits, int dtype) {
  if (dtype == kCodeI8) return (signed char)bits;
  if (dtype == kCodeI16) return (short)bits;
  if (dtype == kCodeI32) return (int)bits;
  return dtype == kCodeBool ? (i64)(bits != 0) : (i64)bits;
}

INLINE real decode(u64 bits, int dtype) {
  const unsigned int low = (unsigned int)bits;
  switch (dtype) {
    case kCodeF64:
      return REAL_FROM_BITS(bits);
    case kCodeF32:
      return FLOAT_FROM_BITS(low);
    case kCodeF16:
      return float_from_half(low);
    case kCodeBF16:
      return FLOAT_FROM_BITS(low << 16);
    case kCodeE5M2:
      return float_from_half(low << 8);
    case kCodeE4M3:
      // As an f16 with the same subnormals, whose exponent's bias is 8 more.
      return 256 *
             float_from_half((low & 0x7f) == 0x7f ? 0x7e00 : (low & 0x80) << 8 | (low & 0x7f) << 7);
    case kCodeE4M3Fnuz:
      return 128 * float_from_half(low == 0x80 ? 0x7e00 : (low & 0x80) << 8 | (low & 0x7f) << 7);
    case kCodeE5M2Fnuz:
      // Half of the f16 with these bits, but that the top exponent holds numbers too.
      if ((low & 0x7c) == 0x7c) return float_from_half((low - 4) << 8);
      return float_from_half(low == 0x80 ? 0x7e00 : low << 8) / 2;
    default:
      return (real)decode_integer(bits, dtype);
  }
}

INLINE GLOBAL const u8* element_at(GLOBAL const u8* base, Source x, i64 row, i64 column) {
  return base + (x.offset + row * x.row_stride + column * x.column_stride);
}

INLINE real load_real(GLOBAL const u8* base, Source x, i64 row, i64 column) {
  return decode(load_bits(element_at(base, x, row, column), x.item_bytes), x.dtype);
}

/// Not inlined, so that the kernels' loops stay small.
OUTLINE Chunk gather_chunk(GLOBAL const u8* first, i64 stride, int dtype, int item_bytes,
                           i64 count) {
  Chunk chunk;
  UNROLL
  for (int e = 0; e < kChunk; ++e) {
    chunk.v[e] = e < count ? decode(load_bits(first + e * stride, item_bytes), dtype) : 0;
  }
  return chunk;
}

/// For a whole and aligned chunk of bf16, f16 or f32.
INLINE Chunk load_vector_chunk(GLOBAL const u8* first, int dtype) {
  Chunk chunk;
  if (dtype == kCodeF32) {
    const Coefficients floats = *(GLOBAL const Coefficients*)first;
    UNROLL
    for (int e = 0; e < kChunk; ++e) chunk.v[e] = floats.v[e];
    return chunk;
  }
  const uint4 loaded = *(GLOBAL const uint4*)first;
  const unsigned int pairs[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
  if (dtype == kCodeBF16) {
    UNROLL
    for (int e = 0; e < kChunk; ++e) {
      chunk.v[e] = FLOAT_FROM_BITS(e % 2 == 0 ? pairs[e / 2] << 16 : pairs[e / 2] & 0xffff0000);
    }
  } else {
    UNROLL
    for (int e = 0; e < kChunk; ++e) chunk.v[e] = float_from_half(pairs[e / 2] >> (e % 2 * 16));
  }
  return chunk;
}

/// The elements from `first` on. Those past `count` are zero.
INLINE Chunk load_chunk(GLOBAL const u8* first, Source x, i64 count) {
  const bool is_vector =
      count >= kChunk && x.column_stride == x.item_bytes && ((size_t)first & 15) == 0;
  if (is_vector && (x.dtype == kCodeBF16 || x.dtype == kCodeF16 || x.dtype == kCodeF32))
    return load_vector_chunk(first, x.dtype);
  return gather_chunk(first, x.column_stride, x.dtype, x.item_bytes, count);
}

/// From a line of ours, which is aligned and padded; but its padding may hold anything.
INLINE Chunk load_line_chunk(GLOBAL const u8* first, i64 count) {
  Chunk chunk = *(GLOBAL const Chunk*)first;
  if (count < kChunk) {
    UNROLL
    for (int e = 0; e < kChunk; ++e) chunk.v[e] = e < count ? chunk.v[e] : 0;
  }
  return chunk;
}
