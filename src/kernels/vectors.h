// Reads contiguous floats with 16-byte loads, and decodes them later, so that a thread can have
// several loads in flight. Callers pass constant dtypes, which the compiler folds away.

INLINE int float_bytes(int dtype) { return dtype == kCodeF64 ? 8 : dtype == kCodeF32 ? 4 : 2; }

/// The bits of kChunk elements. The words that narrow dtypes leave unused take no registers.
typedef struct {
  unsigned int words[2 * kChunk];
} Packed;

/// Zeros, if the chunk is not inside.
INLINE Packed load_packed(GLOBAL const u8* first, int dtype, bool is_inside) {
  Packed packed;
  UNROLL
  for (int index = 0; index < 4; ++index) {
    uint4 loaded = {0, 0, 0, 0};
    if (2 * index < float_bytes(dtype) && is_inside) loaded = ((GLOBAL const uint4*)first)[index];
    packed.words[4 * index] = loaded.x;
    packed.words[4 * index + 1] = loaded.y;
    packed.words[4 * index + 2] = loaded.z;
    packed.words[4 * index + 3] = loaded.w;
  }
  return packed;
}

INLINE float unpack_float(const Packed* packed, int e, int dtype) {
  if (dtype == kCodeF32) return FLOAT_FROM_BITS(packed->words[e]);
  const unsigned int pair = packed->words[e / 2];
  if (dtype == kCodeF16) return float_from_half(pair >> (e % 2 * 16));
  return FLOAT_FROM_BITS(e % 2 == 0 ? pair << 16 : pair & 0xffff0000);
}

INLINE real unpack(const Packed* packed, int e, int dtype) {
  if (dtype != kCodeF64) return unpack_float(packed, e, dtype);
  return REAL_FROM_BITS((u64)packed->words[2 * e + 1] << 32 | packed->words[2 * e]);
}

/// The whole chunks of a run of elements that can be loaded so: `length` elements from `begin` on.
typedef struct {
  int begin;
  i64 length;
} Span;

INLINE bool is_vector_aligned(GLOBAL const u8* address) { return ((size_t)address & 15) == 0; }

INLINE Span vector_span(GLOBAL const u8* first, Source x, i64 count) {
  Span span = {0, 0};
  if (x.dtype > kCodeBF16 || x.column_stride != x.item_bytes) return span;
  const int skipped = (int)(-(size_t)first & 15) / x.item_bytes;
  if (count < skipped || !is_vector_aligned(first + skipped * x.item_bytes)) return span;
  span.begin = skipped;
  span.length = (count - skipped) / kChunk * kChunk;
  return span;
}

/// Counts through the elements before the span, and then those after it.
INLINE i64 outside_span(Span span, i64 index) {
  return index < span.begin ? index : index + span.length;
}
