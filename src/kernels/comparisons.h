// The kernels behind `compare` and `asum`. src/device/runtime.h says what they write.
//
// A work-group takes one segment of one row. Its threads read what they can of it as vectors, with
// arithmetic that holds for finite numbers, and the rest one element at a time. A thread whose
// quick sums are not finite starts again in the careful way.

/// The distance between a thread's chunks.
#define CHUNK_STEP (kThreads * kChunk)

/// Steps through the elements of a thread's chunks.
INLINE i64 next_own_column(i64 column) {
  return column + 1 + ((column + 1) % kChunk == 0 ? CHUNK_STEP - kChunk : 0);
}

typedef struct {
  i64 row;
  i64 first_column;
  i64 columns;
} Segment;

INLINE Segment segment_of(i64 segments, i64 segment_columns, i64 columns) {
  Segment segment;
  segment.row = GROUP / segments;
  segment.first_column = (GROUP - segment.row * segments) * segment_columns;
  const i64 rest = columns - segment.first_column;
  segment.columns = rest < segment_columns ? rest : segment_columns;
  return segment;
}

typedef struct {
  real sum;
  real largest;
} Magnitudes;

INLINE void add_magnitude(Magnitudes* totals, real value) {
  totals->sum += fabs(value);
  totals->largest = fmax(totals->largest, fabs(value));
}

/// Each turn has 64 bytes in flight. As on the CPU, its 32 floats of 16 bits gather in an f32,
/// whose spare bits make that all but exact: widening each one would take longer than reading it.
INLINE Magnitudes quick_magnitudes(GLOBAL const u8* first, i64 length, int dtype) {
  const int bytes = float_bytes(dtype);
  const int chunks = 8 / bytes;
  Magnitudes totals = {0, 0};
  float largest = 0;
  for (i64 column = THREAD * kChunk; column < length; column += chunks * CHUNK_STEP) {
    Packed packed[4];
    UNROLL
    for (int c = 0; c < 4; ++c) {
      packed[c] = load_packed(first + (column + c * CHUNK_STEP) * bytes, dtype,
                              c == 0 || (c < chunks && column + c * CHUNK_STEP < length));
    }
    float sum = 0;
    UNROLL
    for (int index = 0; index < 4 * kChunk; ++index) {
      if (bytes == 2) {
        const float size = fabs(unpack_float(&packed[index / kChunk], index % kChunk, dtype));
        sum += size;
        largest = fmax(largest, size);
      } else if (index < chunks * kChunk) {
        add_magnitude(&totals, unpack(&packed[index / kChunk], index % kChunk, dtype));
      }
    }
    if (bytes == 2) totals.sum += sum;
  }
  if (bytes == 2) totals.largest = largest;
  return totals;
}

KERNEL(magnitudes) {
  SHARED real shared[2 * PITCH];
  const Segment segment = segment_of(launch.segments, launch.segment_columns, launch.columns);
  GLOBAL const u8* const first = element_at(x_base, launch.x, segment.row, segment.first_column);
  const Span span = vector_span(first, launch.x, segment.columns);
  const int dtype = launch.x.dtype;
  const int bytes = launch.x.item_bytes;
  GLOBAL const u8* const vectors = first + span.begin * bytes;
  Magnitudes totals = {0, 0};
  if (dtype == kCodeBF16) totals = quick_magnitudes(vectors, span.length, kCodeBF16);
  if (dtype == kCodeF16) totals = quick_magnitudes(vectors, span.length, kCodeF16);
  if (dtype == kCodeF32) totals = quick_magnitudes(vectors, span.length, kCodeF32);
  if (dtype == kCodeF64) totals = quick_magnitudes(vectors, span.length, kCodeF64);
  if (!isfinite(totals.sum)) {
    totals.sum = 0;
    for (i64 column = THREAD * kChunk; column < span.length; column = next_own_column(column))
      add_magnitude(&totals, decode(load_bits(vectors + column * bytes, bytes), dtype));
  }
  for (i64 index = THREAD; index < segment.columns - span.length; index += kThreads) {
    GLOBAL const u8* const element = first + outside_span(span, index) * launch.x.column_stride;
    add_magnitude(&totals, decode(load_bits(element, bytes), dtype));
  }
  shared[THREAD] = totals.sum;
  shared[PITCH + THREAD] = totals.largest;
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
  if (kCodeI8 <= x.dtype && x.dtype <= kCodeBool) {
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

/// The fields of Launch, as numbers.
typedef struct {
  bool has_tolerance;
  real rtol[2];
  real atol[2];
  real output_mask;
  real reference_mask;
  real lowest;
  real highest;
  real per_power;
} Rules;

/// In the order of DifferenceLine.
typedef struct {
  real error_squares;
  real reference_squares;
  real peak;
  real largest_error;
  real maybe_outside;
  real non_finite;
  real bias_places;
  real bias_count;
  real surely_outside;
  real largest_outside;
} Differences;

INLINE void add_size(Differences* totals, real size) {
  totals->reference_squares += size * size;
  totals->peak = fmax(totals->peak, size);
}

/// LastPlace::shrinkage, of finite sizes.
INLINE void add_bias(Differences* totals, real output, real reference, const Rules* rules) {
  const real smaller = fmin(fmax(fmin(output, reference), rules->lowest), rules->highest);
  // The exponent fields of a power of two and its inverse add up to twice that of 1.
  const real inverse = REAL_FROM_BITS(2 * BITS_OF_REAL((real)1) -
                                      (BITS_OF_REAL(smaller) & BITS_OF_REAL((real)INFINITY)));
  const real places = (reference - output) * inverse * rules->per_power;
  if (reference < rules->lowest) return;
  totals->bias_places += fmin(fmax(places, -(real)kMostPlaces), (real)kMostPlaces);
  totals->bias_count += 1;
}

INLINE void add_error(Differences* totals, real error, real size, bool differs, const Rules* rules,
                      bool has_tolerance) {
  const bool maybe = has_tolerance ? error > rules->atol[0] + rules->rtol[0] * size : differs;
  const bool surely = has_tolerance && error > rules->atol[1] + rules->rtol[1] * size;
  totals->error_squares += error * error;
  totals->largest_error = fmax(totals->largest_error, error);
  if (maybe) totals->maybe_outside += 1;
  if (!surely) return;
  totals->surely_outside += 1;
  totals->largest_outside = fmax(totals->largest_outside, error);
}

/// Takes any element of `parts` parts.
INLINE void add_carefully(Differences* totals, GLOBAL const u8* output, Source x,
                          GLOBAL const u8* reference, Source y, i64 parts, const Rules* rules) {
  const Part first = load_part(output, x, reference, y);
  Part second = {0, 0, 0, true};
  if (parts == 2) second = load_part(output + x.item_bytes, x, reference + y.item_bytes, y);
  const bool is_masked = first.reference == rules->reference_mask && second.reference == 0;
  if (is_masked && first.output == rules->output_mask && second.output == 0) return;

  real size = is_masked || !isfinite(first.reference) ? 0 : fabs(first.reference);
  real error = first.error;
  if (parts == 2) {
    size = hypot(size, isfinite(second.reference) ? second.reference : 0);
    error = hypot(error, second.error);
  }
  add_size(totals, size);
  if (is_spoilt(first) || is_spoilt(second)) {
    totals->maybe_outside += 1;
    totals->surely_outside += 1;
    totals->non_finite += 1;
    return;
  }
  add_error(totals, error, size, !first.is_equal || !second.is_equal, rules, rules->has_tolerance);
  if (!is_masked && isfinite(first.reference))
    add_bias(totals, fabs(first.output), fabs(first.reference), rules);
  if (parts == 2 && isfinite(second.reference))
    add_bias(totals, fabs(second.output), fabs(second.reference), rules);
}

/// The same for real floats, but a NaN or an infinity that is no mask spoils `error_squares`.
INLINE void add_quickly(Differences* totals, float output, float reference, const Rules* rules,
                        bool has_tolerance, bool has_mask) {
  const bool is_masked = has_mask && reference == rules->reference_mask;
  const bool is_left_out = is_masked && output == rules->output_mask;
  const float size = is_masked ? 0 : fabs(reference);
  const unsigned int output_bits = (unsigned int)BITS_OF_FLOAT(output);
  const unsigned int reference_bits = (unsigned int)BITS_OF_FLOAT(reference);
  const bool differs = (output_bits != reference_bits) &
                       (((output_bits | reference_bits) & 0x7fffffff) != 0) & !is_left_out;
  add_size(totals, size);
  add_bias(totals, fabs(output), size, rules);
  add_error(totals, is_left_out ? 0 : fabs(output - reference), size, differs, rules,
            has_tolerance);
}

/// Two spans of one length. Each turn has two chunks of each in flight; the zeros that stand for a
/// chunk past the end add nothing.
INLINE void add_vectors(Differences* totals, GLOBAL const u8* output, int output_dtype,
                        GLOBAL const u8* reference, int reference_dtype, i64 length,
                        const Rules* rules, bool has_tolerance, bool has_mask) {
  for (i64 column = THREAD * kChunk; column < length; column += 2 * CHUNK_STEP) {
    Packed outputs[2];
    Packed references[2];
    UNROLL
    for (int c = 0; c < 2; ++c) {
      const i64 at = column + c * CHUNK_STEP;
      outputs[c] =
          load_packed(output + at * float_bytes(output_dtype), output_dtype, c == 0 || at < length);
      references[c] = load_packed(reference + at * float_bytes(reference_dtype), reference_dtype,
                                  c == 0 || at < length);
    }
    UNROLL
    for (int index = 0; index < 2 * kChunk; ++index) {
      add_quickly(totals, unpack_float(&outputs[index / kChunk], index % kChunk, output_dtype),
                  unpack_float(&references[index / kChunk], index % kChunk, reference_dtype), rules,
                  has_tolerance, has_mask);
    }
  }
}

/// Gives each kind of rules a loop of its own.
INLINE void add_vectors_by_rules(Differences* totals, GLOBAL const u8* output, int output_dtype,
                                 GLOBAL const u8* reference, int reference_dtype, i64 length,
                                 const Rules* rules) {
  // Without a mask, infinity stands in for one.
  const bool has_mask = rules->reference_mask != INFINITY;
#define TRY_RULES(with_tolerance, with_mask)                                             \
  if (rules->has_tolerance == (with_tolerance) && has_mask == (with_mask))               \
    add_vectors(totals, output, output_dtype, reference, reference_dtype, length, rules, \
                with_tolerance, with_mask);
  TRY_RULES(false, false)
  TRY_RULES(false, true)
  TRY_RULES(true, false)
  TRY_RULES(true, true)
#undef TRY_RULES
}

/// False if these dtypes have no quick loop.
INLINE bool add_vectors_by_dtypes(Differences* totals, GLOBAL const u8* output, int output_dtype,
                                  GLOBAL const u8* reference, int reference_dtype, i64 length,
                                  const Rules* rules) {
#define TRY_DTYPES(left, right)                                                  \
  if (output_dtype == (left) && reference_dtype == (right)) {                    \
    add_vectors_by_rules(totals, output, left, reference, right, length, rules); \
    return true;                                                                 \
  }
  TRY_DTYPES(kCodeBF16, kCodeBF16)
  TRY_DTYPES(kCodeF16, kCodeF16)
  TRY_DTYPES(kCodeF32, kCodeF32)
  TRY_DTYPES(kCodeBF16, kCodeF32)
  TRY_DTYPES(kCodeF16, kCodeF32)
#undef TRY_DTYPES
  return false;
}

KERNEL(difference) {
  SHARED real shared[kDifferenceSlots * PITCH];
  const Source x = launch.x;
  const Source y = launch.y;
  const Rules rules = {(launch.rtol[1] | launch.atol[1]) != 0,
                       {REAL_FROM_BITS(launch.rtol[0]), REAL_FROM_BITS(launch.rtol[1])},
                       {REAL_FROM_BITS(launch.atol[0]), REAL_FROM_BITS(launch.atol[1])},
                       REAL_FROM_BITS(launch.output_mask),
                       REAL_FROM_BITS(launch.reference_mask),
                       REAL_FROM_BITS(launch.lowest),
                       REAL_FROM_BITS(launch.highest),
                       REAL_FROM_BITS(launch.per_power)};
  const Segment segment = segment_of(launch.segments, launch.segment_columns, launch.columns);
  GLOBAL const u8* const output = element_at(x_base, x, segment.row, segment.first_column);
  GLOBAL const u8* const reference = element_at(y_base, y, segment.row, segment.first_column);

  const Differences none = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
  Differences totals = none;
  Span span = vector_span(output, x, segment.columns);
  GLOBAL const u8* const outputs = output + span.begin * x.item_bytes;
  GLOBAL const u8* const references = reference + span.begin * y.item_bytes;
  const bool has_vectors = sizeof(real) == sizeof(float) && launch.width == 1 &&
                           y.column_stride == y.item_bytes && is_vector_aligned(references);
  if (!has_vectors ||
      !add_vectors_by_dtypes(&totals, outputs, x.dtype, references, y.dtype, span.length, &rules)) {
    span.length = 0;
  }
  if (!isfinite(totals.error_squares)) {
    totals = none;
    for (i64 column = THREAD * kChunk; column < span.length; column = next_own_column(column)) {
      add_carefully(&totals, outputs + column * x.item_bytes, x, references + column * y.item_bytes,
                    y, 1, &rules);
    }
  }
  for (i64 index = THREAD; index < segment.columns - span.length; index += kThreads) {
    const i64 column = outside_span(span, index);
    add_carefully(&totals, output + column * x.column_stride, x,
                  reference + column * y.column_stride, y, launch.width, &rules);
  }

  const real values[kDifferenceSlots] = {
      totals.error_squares,  totals.reference_squares, totals.peak,        totals.largest_error,
      totals.maybe_outside,  totals.non_finite,        totals.bias_places, totals.bias_count,
      totals.surely_outside, totals.largest_outside};
  UNROLL
  for (int slot = 0; slot < kDifferenceSlots; ++slot) shared[slot * PITCH + THREAD] = values[slot];
  BARRIER();
  if (THREAD >= (rules.has_tolerance ? kDifferenceSlots : kPlainDifferenceSlots)) return;
  const bool is_maximum = THREAD == 2 || THREAD == 3 || THREAD == 9;
  put(out_base, launch.out, THREAD, GROUP,
      is_maximum ? max_of_threads(shared, THREAD) : sum_of_threads(shared, THREAD, 0, 1));
}
