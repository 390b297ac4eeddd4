// The computations of src/device/runtime.h, which says what they write. See load.h for the dialect.
//
// Each kernel takes `x_base`, `y_base`, `out_base` and `launch`. There are no atomics and every
// order of summation is fixed, so the same launch always gives the same bits.

/// One more than the threads, so that those who sum different values use different banks.
#define PITCH (kThreads + 1)
#define SIZE_SCALE ((real)0x1p-32f)

INLINE void put(GLOBAL u8* base, Source out, i64 line, i64 column, real value) {
  ((GLOBAL real*)(base + (out.offset + line * out.row_stride)))[column] = value;
}

/// What the threads `first`, `first + step` and so on have left in a slot of shared memory.
INLINE real sum_of_threads(LOCAL const real* shared, int slot, int first, int step) {
  real total = 0;
  for (int thread = first; thread < kThreads; thread += step)
    total += shared[slot * PITCH + thread];
  return total;
}

INLINE real max_of_threads(LOCAL const real* shared, int slot) {
  real largest = 0;
  for (int thread = 0; thread < kThreads; ++thread)
    largest = fmax(largest, shared[slot * PITCH + thread]);
  return largest;
}

/// A work-group's share of `project` or `apply`: some rows, for one band of kChunk groups.
typedef struct {
  int bands;
  int band;
  int row_threads;
  i64 first_row;
} Tile;

INLINE Tile tile_of(i64 groups, i64 row_threads) {
  Tile tile;
  tile.bands = (int)((groups + kChunk - 1) / kChunk);
  tile.band = (int)(GROUP % tile.bands);
  tile.row_threads = (int)row_threads;
  tile.first_row = GROUP / tile.bands * kThreadRows * row_threads;
  return tile;
}

/// This thread's row number `r`. Past the end it repeats the last, whose sums are then dropped.
INLINE GLOBAL const u8* row_of(GLOBAL const u8* base, Source x, i64 rows, Tile tile, int r) {
  const i64 row = tile.first_row + r * tile.row_threads + THREAD % tile.row_threads;
  return element_at(base, x, row < rows ? row : rows - 1, 0);
}

KERNEL(project) {
  SHARED real shared[(2 * kChunk + 1) * PITCH];
  const Tile tile = tile_of(launch.width, launch.row_threads);
  GLOBAL const u8* rows[kThreadRows];
  real values[kThreadRows][2 * kChunk + 1];
  UNROLL
  for (int r = 0; r < kThreadRows; ++r) {
    rows[r] = row_of(x_base, launch.x, launch.rows, tile, r);
    UNROLL
    for (int slot = 0; slot <= 2 * kChunk; ++slot) values[r][slot] = 0;
  }

  const i64 step = kThreads / tile.row_threads * tile.bands * kChunk;
  for (i64 column = (THREAD / tile.row_threads * tile.bands + tile.band) * kChunk;
       column < launch.columns; column += step) {
    const Coefficients coefficients =
        *(GLOBAL const Coefficients*)element_at(y_base, launch.y, 0, column);
    Chunk chunks[kThreadRows];
    UNROLL
    for (int r = 0; r < kThreadRows; ++r) {
      chunks[r] =
          load_chunk(rows[r] + column * launch.x.column_stride, launch.x, launch.columns - column);
    }
    UNROLL
    for (int r = 0; r < kThreadRows; ++r) {
      UNROLL
      for (int e = 0; e < kChunk; ++e) {
        const real weighted = chunks[r].v[e] * coefficients.v[e];
        values[r][e] += weighted;
        values[r][kChunk + e] += weighted * weighted;
        values[r][2 * kChunk] += fabs(chunks[r].v[e]) * SIZE_SCALE;
      }
    }
  }

  UNROLL
  for (int r = 0; r < kThreadRows; ++r) {
    UNROLL
    for (int slot = 0; slot <= 2 * kChunk; ++slot) shared[slot * PITCH + THREAD] = values[r][slot];
    BARRIER();
    for (int task = THREAD; task < (2 * kChunk + 1) * tile.row_threads; task += kThreads) {
      const int slot = task / tile.row_threads;
      const int lane = task % tile.row_threads;
      const i64 row = tile.first_row + r * tile.row_threads + lane;
      const int group = slot % kChunk;
      if (row >= launch.rows || group >= launch.width) continue;
      // With fewer groups than a chunk has elements, several slots belong to one group.
      const int end = slot == 2 * kChunk ? slot + 1 : slot - group + kChunk;
      real total = 0;
      for (int part = slot; part < end; part += (int)launch.width) {
        total += sum_of_threads(shared, part, lane, tile.row_threads);
      }
      const i64 line = slot == 2 * kChunk ? launch.width + tile.band
                                          : (slot < kChunk ? 0 : launch.width + tile.bands) +
                                                tile.band * kChunk + group;
      put(out_base, launch.out, line, row, total);
    }
    BARRIER();
  }
}

KERNEL(apply) {
  SHARED real shared[(kChunk + 3) * PITCH];
  const Tile tile = tile_of(launch.width, launch.row_threads);
  GLOBAL const u8* rows[kThreadRows];
  real values[kThreadRows][kChunk + 3];
  UNROLL
  for (int r = 0; r < kThreadRows; ++r) {
    rows[r] = row_of(x_base, launch.x, launch.rows, tile, r);
    UNROLL
    for (int slot = 0; slot < kChunk + 3; ++slot) values[r][slot] = 0;
  }

  const i64 step = kThreads / tile.row_threads * kChunk;
  for (i64 k = THREAD / tile.row_threads * kChunk; k < launch.columns; k += step) {
    const i64 count = launch.columns - k;
    Chunk chunks[kThreadRows];
    UNROLL
    for (int r = 0; r < kThreadRows; ++r) {
      chunks[r] = load_chunk(rows[r] + k * launch.x.column_stride, launch.x, count);
    }
    UNROLL
    for (int g = 0; g < kChunk; ++g) {
      if (g >= launch.width) continue;
      const Chunk checksums =
          load_line_chunk(element_at(y_base, launch.y, tile.band * kChunk + g, k), count);
      UNROLL
      for (int e = 0; e < kChunk; ++e) {
        UNROLL
        for (int r = 0; r < kThreadRows; ++r) values[r][g] += chunks[r].v[e] * checksums.v[e];
      }
    }
    const Chunk squared_norms =
        load_line_chunk(element_at(y_base, launch.y, launch.width, k), count);
    UNROLL
    for (int e = 0; e < kChunk; ++e) {
      UNROLL
      for (int r = 0; r < kThreadRows; ++r) {
        const real square = chunks[r].v[e] * chunks[r].v[e];
        values[r][kChunk] += square * squared_norms.v[e];
        values[r][kChunk + 1] += square;
        values[r][kChunk + 2] += fabs(chunks[r].v[e]) * SIZE_SCALE;
      }
    }
  }

  UNROLL
  for (int r = 0; r < kThreadRows; ++r) {
    UNROLL
    for (int slot = 0; slot < kChunk + 3; ++slot) shared[slot * PITCH + THREAD] = values[r][slot];
    BARRIER();
    for (int task = THREAD; task < (kChunk + 3) * tile.row_threads; task += kThreads) {
      const int slot = task / tile.row_threads;
      const int lane = task % tile.row_threads;
      const i64 row = tile.first_row + r * tile.row_threads + lane;
      if (row >= launch.rows || (slot < kChunk ? slot >= launch.width : tile.band != 0)) continue;
      const i64 line = slot < kChunk ? tile.band * kChunk + slot : launch.width + slot - kChunk;
      put(out_base, launch.out, line, row, sum_of_threads(shared, slot, lane, tile.row_threads));
    }
    BARRIER();
  }
}

KERNEL(column_maxima) {
  const i64 column = GROUP * kThreads + THREAD;
  if (column >= launch.columns) return;
  real largest = 0;
  for (i64 row = 0; row < launch.rows; ++row) {
    const real value = *(GLOBAL const real*)element_at(x_base, launch.x, row, column);
    largest = value > largest || isnan(value) ? value : largest;
  }
  put(out_base, launch.out, 0, column, largest);
}

/// A work-group for each element.
KERNEL(dots) {
  SHARED real shared[4 * PITCH];
  real sum = 0;
  real terms = 0;
  real squares = 0;
  real partials = 0;
  for (i64 k = THREAD < kSumLanes ? THREAD : launch.columns; k < launch.columns; k += kSumLanes) {
    const real term = load_real(x_base, launch.x, GROUP / launch.width, k) *
                      load_real(y_base, launch.y, k, GROUP % launch.width);
    sum += term;
    terms += fabs(term);
    squares += term * term;
    partials += fabs(sum);
  }
  shared[THREAD] = sum;
  shared[PITCH + THREAD] = terms;
  shared[2 * PITCH + THREAD] = squares;
  shared[3 * PITCH + THREAD] = partials;
  BARRIER();
  if (THREAD < 4) put(out_base, launch.out, THREAD, GROUP, sum_of_threads(shared, THREAD, 0, 1));
}

KERNEL(gather) {
  const i64 index = GROUP * kThreads + THREAD;
  if (index >= launch.rows * launch.columns) return;
  GLOBAL const u8* const from =
      element_at(x_base, launch.x, index / launch.columns, index % launch.columns);
  const i64 bytes = launch.x.item_bytes * launch.width;
  for (i64 byte = 0; byte < bytes; ++byte)
    out_base[launch.out.offset + index * bytes + byte] = from[byte];
}

KERNEL(store) {
  if (THREAD != 0) return;
  const real value = *(GLOBAL const real*)element_at(x_base, launch.x, 0, 0);
  u64 bits =
      launch.out.item_bytes == sizeof(real) ? BITS_OF_REAL(value) : BITS_OF_FLOAT((float)value);
  if (launch.out.item_bytes > sizeof(real) && bits != 0) {
    // Widens to f64 on a device that has none.
    int exponent = 0;
    const u64 fraction = BITS_OF_FLOAT(frexp((float)value, &exponent)) & 0x7fffff;
    bits = (isfinite(value) ? (u64)(exponent + 1022) << 52 : (u64)0x7ff << 52) |
           (isfinite(value) ? fraction : bits & 0x7fffff) << 29;
  }
  store_bits(out_base + launch.out.offset, launch.out.item_bytes, bits);
}
