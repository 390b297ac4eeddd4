// The kernels behind `compare` and `asum`. src/device/runtime.h says what they write.

/// A work-group for each row.
KERNEL(magnitudes) {
  SHARED real shared[2 * PITCH];
  real sum = 0;
  real largest = 0;
  for (i64 column = THREAD * kChunk; column < launch.columns; column += kThreads * kChunk) {
    const Chunk chunk =
        load_chunk(element_at(x_base, launch.x, GROUP, column), launch.x, launch.columns - column);
    UNROLL
    for (int e = 0; e < kChunk; ++e) {
      sum += fabs(chunk.v[e]);
      largest = fmax(largest, fabs(chunk.v[e]));
    }
  }
  shared[THREAD] = sum;
  shared[PITCH + THREAD] = largest;
  BARRIER();
  if (THREAD == 0) put(out_base, launch.out, 0, GROUP, sum_of_threads(shared, 0, 0, 1));
  if (THREAD == 1) put(out_base, launch.out, 1, GROUP, max_of_threads(shared, 1));
}

/// By the bits, since a device that flushes takes a subnormal number for zero.
INLINE bool are_equal(real left, real right) {
  const u64 left_bits = BITS_OF_REAL(left);
  const u64 right_bits = BITS_OF_REAL(right);
  return !isnan(left) &&
         (left_bits == right_bits || (left_bits | right_bits) << (65 - 8 * sizeof(real)) == 0);
}

/// The real or the imaginary part of an element and of its reference.
typedef struct {
  real output;
  real reference;
  real error;
  bool is_equal;
} Part;

INLINE Part load_part(GLOBAL const u8* output, Source x, GLOBAL const u8* reference, Source y) {
  const u64 output_bits = load_bits(output, x.item_bytes);
  const u64 reference_bits = load_bits(reference, y.item_bytes);
  Part part;
  part.output = decode(output_bits, x.dtype);
  part.reference = decode(reference_bits, y.dtype);
  part.is_equal = are_equal(part.output, part.reference);
  part.error = part.is_equal ? 0 : fabs(part.output - part.reference);
  if (x.dtype >= kCodeI8) {
    const i64 left = decode_integer(output_bits, x.dtype);
    const i64 right = decode_integer(reference_bits, y.dtype);
    part.is_equal = left == right;
    part.error = (real)(left > right ? (u64)left - (u64)right : (u64)right - (u64)left);
  }
  return part;
}

INLINE bool is_spoilt(Part part) {
  return !part.is_equal && !(isfinite(part.output) && isfinite(part.reference));
}

/// A work-group for each row.
KERNEL(difference) {
  SHARED real shared[8 * PITCH];
  const bool has_tolerance = (launch.rtol[1] | launch.atol[1]) != 0;
  real values[8] = {0, 0, 0, 0, 0, 0, 0, 0};
  for (i64 column = THREAD; column < launch.columns; column += kThreads) {
    GLOBAL const u8* const output = element_at(x_base, launch.x, GROUP, column);
    GLOBAL const u8* const reference = element_at(y_base, launch.y, GROUP, column);
    const Part first = load_part(output, launch.x, reference, launch.y);
    Part second = {0, 0, 0, true};
    if (launch.width == 2) {
      second = load_part(output + launch.x.item_bytes, launch.x, reference + launch.y.item_bytes,
                         launch.y);
    }
    const bool is_masked =
        first.reference == REAL_FROM_BITS(launch.reference_mask) && second.reference == 0;
    if (is_masked && first.output == REAL_FROM_BITS(launch.output_mask) && second.output == 0)
      continue;

    real size = is_masked || !isfinite(first.reference) ? 0 : fabs(first.reference);
    real error = first.error;
    if (launch.width == 2) {
      size = hypot(size, isfinite(second.reference) ? second.reference : 0);
      error = hypot(error, second.error);
    }
    values[1] += size * size;
    values[2] += size;
    if (is_spoilt(first) || is_spoilt(second)) {
      values[5] += 1;
      values[6] += 1;
      values[7] += 1;
      continue;
    }
    const bool differs = !first.is_equal || !second.is_equal;
    const bool maybe = has_tolerance ? error > REAL_FROM_BITS(launch.atol[0]) +
                                                   REAL_FROM_BITS(launch.rtol[0]) * size
                                     : differs;
    const bool surely = has_tolerance ? error > REAL_FROM_BITS(launch.atol[1]) +
                                                    REAL_FROM_BITS(launch.rtol[1]) * size
                                      : differs;
    values[0] += error * error;
    values[3] = fmax(values[3], error);
    values[4] = fmax(values[4], surely ? error : 0);
    values[5] += maybe ? 1 : 0;
    values[6] += surely ? 1 : 0;
  }
  UNROLL
  for (int slot = 0; slot < 8; ++slot) shared[slot * PITCH + THREAD] = values[slot];
  BARRIER();
  if (THREAD >= 8) return;
  const bool is_maximum = THREAD == 3 || THREAD == 4;
  put(out_base, launch.out, THREAD, GROUP,
      is_maximum ? max_of_threads(shared, THREAD) : sum_of_threads(shared, THREAD, 0, 1));
}
