// A work-group's share of the sums along rows. See load.h for the dialect.

#define SIZE_SCALE ((real)0x1p-32f)
/// The most sums that a thread keeps for a row.
#define TILE_SLOTS (2 * kChunk + 1)
enum {
  /// The ApplyLines.
  kSizeSlots = 3,
  /// In place of a dtype, for chunks that may be of any dtype, stride, alignment and length.
  kAnyChunk = -1,
};

/// Some columns of `kThreadRows * row_threads` rows, for one band of kChunk groups.
typedef struct {
  /// This thread's rows, at column 0. Past the last row they repeat it, and their sums are dropped.
  GLOBAL const u8* rows[kThreadRows];
  int row_count;
  int row_threads;
  /// This thread's place among them.
  int row_thread;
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
  const int row = r * tile->row_threads + tile->row_thread;
  return row < tile->row_count ? row : tile->row_count - 1;
}

/// The dtype of the rows if they can be read in vectors, and so can a row of A in y.
INLINE int vector_dtype(const Tile* tile, int kind) {
  size_t addresses = kind == kMultiplies ? (size_t)tile->y_start : 0;
  UNROLL
  for (int r = 0; r < kThreadRows; ++r) addresses |= (size_t)tile->rows[r];
  const bool is_y_alike = kind != kMultiplies || (tile->y.dtype == tile->x.dtype &&
                                                  tile->y.column_stride == tile->y.item_bytes);
  return is_y_alike && tile->x.column_stride == tile->x.item_bytes && (addresses & 15) == 0
             ? tile->x.dtype
             : kAnyChunk;
}

/// With a constant dtype the chunk must be whole and aligned. It then takes no branch, which lets
/// the compiler start all of a turn's loads before it waits for the first.
INLINE Chunk load_as(GLOBAL const u8* row, i64 column, Source x, int dtype, i64 count) {
  if (dtype == kAnyChunk) return load_chunk(row + column * x.column_stride, x, count);
  return load_vector_chunk(row + column * (dtype == kCodeF32 ? 4 : 2), dtype);
}

/// y is a line of coefficients. The slots are the groups' sums, their squares, and the size.
INLINE void project_chunks(const Tile* tile, int dtype, i64 column, i64 count,
                           real values[kThreadRows][TILE_SLOTS]) {
  const Coefficients coefficients = *(GLOBAL const Coefficients*)(tile->y_start + 4 * column);
  UNROLL
  for (int r = 0; r < kThreadRows; ++r) {
    const Chunk chunk = load_as(tile->rows[r], column, tile->x, dtype, count);
    UNROLL
    for (int e = 0; e < kChunk; ++e) {
      const real weighted = chunk.v[e] * coefficients.v[e];
      values[r][e] += weighted;
      values[r][kChunk + e] += weighted * weighted;
      values[r][2 * kChunk] += fabs(chunk.v[e]) * SIZE_SCALE;
    }
  }
}

/// With fewer groups than a chunk has elements, several slots of a projection belong to one group.
INLINE void fold_slots(int groups, int width, real values[kThreadRows][TILE_SLOTS]) {
  if (groups > width) return;
  UNROLL
  for (int index = 0; index < kThreadRows * kChunk; ++index) {
    const int r = index / kChunk;
    const int slot = index % kChunk;
    if (slot >= width) continue;
    values[r][slot] += values[r][slot + width];
    values[r][kChunk + slot] += values[r][kChunk + slot + width];
  }
}

/// The table of f32 inputs is f32 also where their output makes `real` a double.
INLINE Chunk load_table_chunk(const Tile* tile, int line, i64 k, i64 count) {
  GLOBAL const u8* const first = tile->y_start + line * tile->y.row_stride;
  return sizeof(real) == 4 || tile->y.item_bytes == 8
             ? load_line_chunk(first + k * (i64)sizeof(real), count)
             : load_chunk(first + k * 4, tile->y, count);
}

/// The table's line for a slot. Past the last group it repeats that, and the sums are dropped.
INLINE int checksum_line(const Tile* tile, int slot) {
  return tile->band * kChunk + (slot < tile->groups ? slot : tile->groups - 1);
}

INLINE void add_sizes(const Chunk* chunk, const Chunk* squared_norms, real sizes[kSizeSlots]) {
  UNROLL
  for (int e = 0; e < kChunk; ++e) {
    const real square = chunk->v[e] * chunk->v[e];
    sizes[0] += square * squared_norms->v[e];
    sizes[1] += square;
    sizes[2] += fabs(chunk->v[e]) * SIZE_SCALE;
  }
}

/// y is a table. The slots are the groups' sums, and from kChunk on the ApplyLines.
INLINE void apply_chunks(const Tile* tile, int dtype, i64 k, i64 count,
                         real values[kThreadRows][TILE_SLOTS]) {
  Chunk chunks[kThreadRows];
  UNROLL
  for (int r = 0; r < kThreadRows; ++r)
    chunks[r] = load_as(tile->rows[r], k, tile->x, dtype, count);
  UNROLL
  for (int g = 0; g < kChunk; ++g) {
    const Chunk checksums = load_table_chunk(tile, checksum_line(tile, g), k, count);
    UNROLL
    for (int e = 0; e < kChunk; ++e) {
      UNROLL
      for (int r = 0; r < kThreadRows; ++r) values[r][g] += chunks[r].v[e] * checksums.v[e];
    }
  }
  const Chunk squared_norms = load_table_chunk(tile, tile->groups, k, count);
  UNROLL
  for (int r = 0; r < kThreadRows; ++r) add_sizes(&chunks[r], &squared_norms, &values[r][kChunk]);
}

/// y is a row of A. The slots are the lines.
INLINE void multiply_chunks(const Tile* tile, int dtype, i64 k, i64 count,
                            real values[kThreadRows][TILE_SLOTS]) {
  const Chunk a = load_as(tile->y_start, k, tile->y, dtype, count);
  UNROLL
  for (int r = 0; r < kThreadRows; ++r) {
    const Chunk chunk = load_as(tile->rows[r], k, tile->x, dtype, count);
    UNROLL
    for (int e = 0; e < kChunk; ++e) {
      const real term = chunk.v[e] * a.v[e];
      values[r][kSum] += term;
      values[r][kTerms] += fabs(term);
      values[r][kSquares] += term * term;
      values[r][kPartials] += e < count ? fabs(values[r][kSum]) : 0;
      values[r][kSquaresOfX] += chunk.v[e] * chunk.v[e];
      values[r][kSquaresOfY] += a.v[e] * a.v[e];
    }
  }
}

/// Takes this thread's chunks from `column` on, as far as `dtype` allows, and returns the next.
INLINE i64 add_chunks(const Tile* tile, int kind, int dtype, i64 column, int step,
                      real values[kThreadRows][TILE_SLOTS]) {
  const i64 last = tile->end_column - (dtype == kAnyChunk ? 1 : kChunk);
  for (; column <= last; column += step) {
    const i64 count = dtype == kAnyChunk ? tile->end_column - column : kChunk;
    if (kind == kProjects) project_chunks(tile, dtype, column, count, values);
    if (kind == kApplies) apply_chunks(tile, dtype, column, count, values);
    if (kind == kMultiplies) multiply_chunks(tile, dtype, column, count, values);
  }
  return column;
}

/// `kind` is a constant, so each kind and each common dtype gets a loop of its own.
INLINE void sum_columns(const Tile* tile, int kind, real values[kThreadRows][TILE_SLOTS]) {
  // The bands of a projection take turns along the row.
  const int bands = kind == kProjects ? bands_of(tile->groups) : 1;
  const int chunk = THREAD / tile->row_threads * bands + (kind == kProjects ? tile->band : 0);
  const int step = kThreads / tile->row_threads * bands * kChunk;
  const int dtype = sizeof(real) == 4 ? vector_dtype(tile, kind) : kAnyChunk;
  i64 column = tile->first_column + chunk * kChunk;
  if (dtype == kCodeBF16) column = add_chunks(tile, kind, kCodeBF16, column, step, values);
  if (dtype == kCodeF16) column = add_chunks(tile, kind, kCodeF16, column, step, values);
  if (dtype == kCodeF32) column = add_chunks(tile, kind, kCodeF32, column, step, values);
  add_chunks(tile, kind, kAnyChunk, column, step, values);
  if (kind != kProjects) return;
  fold_slots(tile->groups, kChunk / 2, values);
  fold_slots(tile->groups, kChunk / 4, values);
  fold_slots(tile->groups, kChunk / 8, values);
}

/// Negative for a slot that is no result.
INLINE int line_of_slot(const Tile* tile, int kind, int slot) {
  if (kind == kMultiplies) return slot < kSampleLines ? slot : -1;
  const int group = tile->band * kChunk + slot % kChunk;
  if (slot < kChunk) return group < tile->groups ? group : -1;
  if (kind == kApplies)
    return slot < kChunk + (int)kSizeSlots && tile->band == 0 ? tile->groups + slot - kChunk : -1;
  if (slot == 2 * kChunk) return tile->groups + tile->band;
  return group < tile->groups ? tile->groups + bands_of(tile->groups) + group : -1;
}

/// Adds up and stores what the threads have left of their row number `r`.
PHASE void write_rows(const Tile* tile, int kind, int r, LOCAL const real* shared, int thread) {
  for (int task = thread; task < TILE_SLOTS * tile->row_threads; task += kThreads) {
    const int slot = task / tile->row_threads;
    const int lane = task % tile->row_threads;
    const int row = r * tile->row_threads + lane;
    const int line = line_of_slot(tile, kind, slot);
    if (row >= tile->row_count || line < 0) continue;
    tile->out[row * tile->row_step + line * tile->line_step] =
        sum_of_threads(shared, slot, lane, tile->row_threads);
  }
}

/// `shared` has TILE_SLOTS slots.
INLINE void sum_tile(const Tile* tile, int kind, LOCAL real* shared) {
  real values[kThreadRows][TILE_SLOTS];
  UNROLL
  for (int slot = 0; slot < kThreadRows * TILE_SLOTS; ++slot)
    values[slot / TILE_SLOTS][slot % TILE_SLOTS] = 0;
  if (kind == kProjects) {
    sum_columns(tile, kProjects, values);
  } else if (kind == kApplies) {
    sum_columns(tile, kApplies, values);
  } else {
    sum_columns(tile, kMultiplies, values);
  }

  UNROLL
  for (int r = 0; r < kThreadRows; ++r) {
    UNROLL
    for (int slot = 0; slot < TILE_SLOTS; ++slot) shared[slot * PITCH + THREAD] = values[r][slot];
    BARRIER();
    write_rows(tile, kind, r, shared, THREAD);
    BARRIER();
  }
}
