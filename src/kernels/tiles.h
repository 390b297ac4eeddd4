// A work-group's share of the sums along rows. See load.h for the dialect.

#define SIZE_SCALE ((real)0x1p-32f)
/// The most sums that a thread keeps for a row.
#define TILE_SLOTS (2 * kChunk + 1)

/// Some columns of `kThreadRows * row_threads` rows, for one band of kChunk groups.
typedef struct {
  /// This thread's rows, at column 0. Past the last row they repeat it, and their sums are dropped.
  GLOBAL const u8* rows[kThreadRows];
  int row_count;
  int row_threads;
  Source x;
  i64 first_column;
  i64 end_column;
  /// At its first element.
  GLOBAL const u8* y_start;
  Source y;
  int groups;
  int band;
  /// At the first row's first line.
  GLOBAL real* out;
  i64 row_step;
  i64 line_step;
} Tile;

INLINE int bands_of(i64 groups) { return (int)((groups + kChunk - 1) / kChunk); }

/// Where this thread's row number `r` is in the tile.
INLINE int row_in_tile(const Tile* tile, int r) {
  const int row = r * tile->row_threads + THREAD % tile->row_threads;
  return row < tile->row_count ? row : tile->row_count - 1;
}

/// Whether the rows can be read in vectors of 16-bit floats.
INLINE bool has_packed_rows(const Tile* tile) {
  size_t addresses = 0;
  UNROLL
  for (int r = 0; r < kThreadRows; ++r) addresses |= (size_t)tile->rows[r];
  return (tile->x.dtype == kCodeBF16 || tile->x.dtype == kCodeF16) && tile->x.column_stride == 2 &&
         (addresses & 15) == 0;
}

/// Packed rows are all loaded before the first is used, so that their waits overlap.
INLINE void load_rows(const Tile* tile, bool is_packed, i64 column, Chunk* chunks) {
  const i64 count = tile->end_column - column;
  if (is_packed && count >= kChunk) {
    uint4 loaded[kThreadRows];
    UNROLL
    for (int r = 0; r < kThreadRows; ++r)
      loaded[r] = *(GLOBAL const uint4*)(tile->rows[r] + 2 * column);
    UNROLL
    for (int r = 0; r < kThreadRows; ++r) chunks[r] = unpack_chunk(loaded[r], tile->x.dtype);
    return;
  }
  UNROLL
  for (int r = 0; r < kThreadRows; ++r)
    chunks[r] = load_chunk(tile->rows[r] + column * tile->x.column_stride, tile->x, count);
}

/// y is a line of coefficients. The slots are the groups' sums, their squares, and the size.
INLINE void project_columns(const Tile* tile, real values[kThreadRows][TILE_SLOTS]) {
  const bool is_packed = has_packed_rows(tile);
  const int bands = bands_of(tile->groups);
  const i64 step = kThreads / tile->row_threads * bands * kChunk;
  for (i64 column = tile->first_column + (THREAD / tile->row_threads * bands + tile->band) * kChunk;
       column < tile->end_column; column += step) {
    const Coefficients coefficients = *(GLOBAL const Coefficients*)(tile->y_start + 4 * column);
    Chunk chunks[kThreadRows];
    load_rows(tile, is_packed, column, chunks);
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
  // With fewer groups than a chunk has elements, several slots belong to one group.
  UNROLL
  for (int width = kChunk / 2; width > 0; width /= 2) {
    UNROLL
    for (int slot = 0; slot < kThreadRows * width; ++slot) {
      if (tile->groups > width) continue;
      values[slot / width][slot % width] += values[slot / width][slot % width + width];
      values[slot / width][kChunk + slot % width] +=
          values[slot / width][kChunk + slot % width + width];
    }
  }
}

/// The table of f32 inputs is f32 also where their output makes `real` a double.
INLINE Chunk load_table_chunk(const Tile* tile, int line, i64 k) {
  GLOBAL const u8* const first = tile->y_start + line * tile->y.row_stride + k * tile->y.item_bytes;
  return sizeof(real) == 4 || tile->y.item_bytes == 8
             ? load_line_chunk(first, tile->end_column - k)
             : load_chunk(first, tile->y, tile->end_column - k);
}

/// y is a table. The slots are the groups' sums, and from kChunk on the ApplyLines.
INLINE void apply_columns(const Tile* tile, real values[kThreadRows][TILE_SLOTS]) {
  const bool is_packed = has_packed_rows(tile);
  const i64 step = kThreads / tile->row_threads * kChunk;
  for (i64 k = tile->first_column + THREAD / tile->row_threads * kChunk; k < tile->end_column;
       k += step) {
    Chunk chunks[kThreadRows];
    load_rows(tile, is_packed, k, chunks);
    UNROLL
    for (int g = 0; g < kChunk; ++g) {
      if (g >= tile->groups) continue;
      const Chunk checksums = load_table_chunk(tile, tile->band * kChunk + g, k);
      UNROLL
      for (int e = 0; e < kChunk; ++e) {
        UNROLL
        for (int r = 0; r < kThreadRows; ++r) values[r][g] += chunks[r].v[e] * checksums.v[e];
      }
    }
    const Chunk squared_norms = load_table_chunk(tile, tile->groups, k);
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
}

/// y is a row of A. The slots are the lines.
INLINE void multiply_columns(const Tile* tile, real values[kThreadRows][TILE_SLOTS]) {
  const bool is_packed = has_packed_rows(tile);
  const i64 step = kThreads / tile->row_threads * kChunk;
  for (i64 k = tile->first_column + THREAD / tile->row_threads * kChunk; k < tile->end_column;
       k += step) {
    const i64 count = tile->end_column - k;
    Chunk chunks[kThreadRows];
    load_rows(tile, is_packed, k, chunks);
    const Chunk a = load_chunk(tile->y_start + k * tile->y.column_stride, tile->y, count);
    UNROLL
    for (int e = 0; e < kChunk; ++e) {
      UNROLL
      for (int r = 0; r < kThreadRows; ++r) {
        const real term = chunks[r].v[e] * a.v[e];
        values[r][kSum] += term;
        values[r][kTerms] += fabs(term);
        values[r][kSquares] += term * term;
        values[r][kPartials] += e < count ? fabs(values[r][kSum]) : 0;
        values[r][kSquaresOfX] += chunks[r].v[e] * chunks[r].v[e];
        values[r][kSquaresOfY] += a.v[e] * a.v[e];
      }
    }
  }
}

/// Negative for a slot that is no result.
INLINE int line_of_slot(const Tile* tile, int kind, int slot) {
  if (kind == kMultiplies) return slot < kSampleLines ? slot : -1;
  const int group = tile->band * kChunk + slot % kChunk;
  if (slot < kChunk) return group < tile->groups ? group : -1;
  if (kind == kApplies)
    return slot < kChunk + 3 && tile->band == 0 ? tile->groups + slot - kChunk : -1;
  if (slot == 2 * kChunk) return tile->groups + tile->band;
  return group < tile->groups ? tile->groups + bands_of(tile->groups) + group : -1;
}

/// `shared` has TILE_SLOTS slots.
INLINE void sum_tile(const Tile* tile, int kind, LOCAL real* shared) {
  real values[kThreadRows][TILE_SLOTS];
  UNROLL
  for (int slot = 0; slot < kThreadRows * TILE_SLOTS; ++slot)
    values[slot / TILE_SLOTS][slot % TILE_SLOTS] = 0;
  if (kind == kProjects) project_columns(tile, values);
  if (kind == kApplies) apply_columns(tile, values);
  if (kind == kMultiplies) multiply_columns(tile, values);

  UNROLL
  for (int r = 0; r < kThreadRows; ++r) {
    UNROLL
    for (int slot = 0; slot < TILE_SLOTS; ++slot) shared[slot * PITCH + THREAD] = values[r][slot];
    BARRIER();
    for (int task = THREAD; task < TILE_SLOTS * tile->row_threads; task += kThreads) {
      const int slot = task / tile->row_threads;
      const int lane = task % tile->row_threads;
      const int row = r * tile->row_threads + lane;
      const int line = line_of_slot(tile, kind, slot);
      if (row >= tile->row_count || line < 0) continue;
      tile->out[row * tile->row_step + line * tile->line_step] =
          sum_of_threads(shared, slot, lane, tile->row_threads);
    }
    BARRIER();
  }
}
