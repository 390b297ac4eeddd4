// apply_chunks of src/kernels/tiles.h on tensor cores, for aligned rows of bf16 or f16. Eight
// checksums for each element would otherwise take longer than reading it, and 32 rows here share
// each load of the table. Only kernels.cu includes this, after the portable kernels for f32.
//
// TF32 holds both input types exactly, and has the range of f32. The order of k is free, so a
// lane's plain loads already are fragments: lane 4 g + t takes chunk t of the rows g, g + 8, g + 16
// and g + 24, and of the table's line g. kTensorCoreDepth says how accurate the sums are.

constexpr int kWarpThreads = 32;
constexpr int kRowLanes = kWarpThreads / kTensorCoreRowThreads;
/// The columns that a warp takes with one load in each lane.
constexpr int kWarpColumns = kRowLanes * kChunk;
/// Two loads make whole cache lines.
constexpr int kTurnLoads = kTensorCoreTurn / (kThreads / kWarpThreads * kWarpColumns);

/// A lane's sums. Each pair of rows has a fragment d.
struct LaneSums {
  float checksums[kThreadRows / 2][4];
  float sizes[kThreadRows][kSizeSlots];
};
constexpr int kLaneSlots = sizeof(LaneSums) / sizeof(float);

/// Makes the low part of any float normal, so that no subnormal checksum is cut to zero.
constexpr float kLowScale = 0x1p24f;

/// `high` is rounded to TF32's 11 bits, which leaves at most 12 for `low`.
struct SplitChunk {
  unsigned high[kChunk];
  unsigned low[kChunk];
};

INLINE SplitChunk split_chunk(const Chunk& chunk) {
  SplitChunk split;
  UNROLL
  for (int e = 0; e < kChunk; ++e) {
    split.high[e] = (__float_as_uint(chunk.v[e]) + 0x1000) & 0xffffe000;
    split.low[e] = __float_as_uint((chunk.v[e] - __uint_as_float(split.high[e])) * kLowScale);
  }
  return split;
}

/// Tensor cores truncate each term to the precision of the largest, the accumulator included. So
/// the high parts start from zero every time, and are added outside.
INLINE void add_row_pair(const Chunk& top, const Chunk& bottom, const SplitChunk& checksums,
                         float (&sums)[4]) {
  float lows[4] = {};
  UNROLL
  for (int e = 0; e < kChunk; e += 2) {
    const unsigned a[4] = {__float_as_uint(top.v[e]), __float_as_uint(bottom.v[e]),
                           __float_as_uint(top.v[e + 1]), __float_as_uint(bottom.v[e + 1])};
    float highs[4] = {};
    mma_tf32(highs, a, {checksums.high[e], checksums.high[e + 1]});
    mma_tf32(lows, a, {checksums.low[e], checksums.low[e + 1]});
    UNROLL
    for (int i = 0; i < 4; ++i) sums[i] += highs[i];
  }
  UNROLL
  for (int i = 0; i < 4; ++i) sums[i] += lows[i] * (1 / kLowScale);
}

/// Takes the chunks at `k`, of which `count` elements exist, in the first `kRows` of each lane's
/// rows. `dtype` is as in load_as.
template <int kRows>
INLINE void add_lane_chunks(const Tile& tile, int dtype, i64 k, i64 count, LaneSums& sums) {
  Chunk chunks[kRows];
  UNROLL
  for (int r = 0; r < kRows; ++r) chunks[r] = load_as(tile.rows[r], k, tile.x, dtype, count);
  const int line = checksum_line(&tile, tile.row_thread);
  const SplitChunk checksums =
      split_chunk(count > 0 ? load_table_chunk(&tile, line, k, count) : Chunk{});
  const Chunk squared_norms = count > 0 ? load_table_chunk(&tile, tile.groups, k, count) : Chunk{};
  UNROLL
  for (int r = 0; r < kRows; r += 2)
    add_row_pair(chunks[r], chunks[r + 1], checksums, sums.checksums[r / 2]);
  UNROLL
  for (int r = 0; r < kRows; ++r) add_sizes(&chunks[r], &squared_norms, sums.sizes[r]);
}

/// Where this lane's chunk starts among a warp's columns.
INLINE int lane_column() { return THREAD % kRowLanes * kChunk; }

/// Takes this warp's whole turns from `k` on, and returns where they end.
template <int kRows>
INLINE i64 add_whole_turns(const Tile& tile, int dtype, i64 k, LaneSums& sums) {
  for (; k + kTurnLoads * kWarpColumns <= tile.end_column; k += kTensorCoreTurn) {
    UNROLL
    for (int load = 0; load < kTurnLoads; ++load)
      add_lane_chunks<kRows>(tile, dtype, k + load * kWarpColumns + lane_column(), kChunk, sums);
  }
  return k;
}

INLINE LaneSums sum_lane(const Tile& tile) {
  LaneSums sums = {};
  i64 k = tile.first_column + THREAD / kWarpThreads * kTurnLoads * kWarpColumns;
  const bool is_bf16 = tile.x.dtype == kCodeBF16;
  if (tile.row_count <= 2 * kTensorCoreRowThreads) {
    k = is_bf16 ? add_whole_turns<2>(tile, kCodeBF16, k, sums)
                : add_whole_turns<2>(tile, kCodeF16, k, sums);
  } else {
    k = is_bf16 ? add_whole_turns<kThreadRows>(tile, kCodeBF16, k, sums)
                : add_whole_turns<kThreadRows>(tile, kCodeF16, k, sums);
  }
  // At most one warp has part of a turn left.
  for (; k < tile.end_column; k += kWarpColumns) {
    const i64 own = k + lane_column();
    add_lane_chunks<kThreadRows>(tile, kAnyChunk, own, tile.end_column - own, sums);
  }
  return sums;
}

/// One of a row's sums, by apply_chunks' slots, from the LaneSums that all threads have left.
INLINE float join_lanes(const float* shared, int row, int slot) {
  const int r = row / kTensorCoreRowThreads;
  float total = 0;
  UNROLL
  for (int warp = 0; warp < kThreads / kWarpThreads; ++warp) {
    const float* const lanes =
        shared + warp * kWarpThreads + row % kTensorCoreRowThreads * kRowLanes;
    if (slot < kChunk) {
      total += lanes[(2 * r + slot % 2) * PITCH + slot / 2];
      continue;
    }
    UNROLL
    for (int t = 0; t < kRowLanes; ++t)
      total += lanes[(2 * kThreadRows + r * kSizeSlots + slot - kChunk) * PITCH + t];
  }
  return total;
}

/// `shared` has kLaneSlots slots.
INLINE void apply_tile(const Tile& tile, float* shared) {
  const LaneSums sums = sum_lane(tile);
  UNROLL
  for (int slot = 0; slot < 2 * kThreadRows; ++slot)
    shared[slot * PITCH + THREAD] = sums.checksums[slot / 4][slot % 4];
  UNROLL
  for (int slot = 0; slot < kThreadRows * int{kSizeSlots}; ++slot) {
    shared[(2 * kThreadRows + slot) * PITCH + THREAD] =
        sums.sizes[slot / kSizeSlots][slot % kSizeSlots];
  }
  BARRIER();
  constexpr int kRowSlots = kChunk + int{kSizeSlots};
  for (int index = THREAD; index < tile.row_count * kRowSlots; index += kThreads) {
    const int row = index / kRowSlots;
    const int line = line_of_slot(&tile, kApplies, index % kRowSlots);
    if (line >= 0)
      tile.out[row * tile.row_step + line * tile.line_step] =
          join_lanes(shared, row, index % kRowSlots);
  }
}

/// Takes the place of `sum`, so that one launch still serves all passes.
STREAMING_TASK_KERNEL(sum_with_tensor_cores) {
  static_assert(kLaneSlots >= TILE_SLOTS && kRowLanes == 4);
  SHARED float shared[kLaneSlots * PITCH];
  FIND_WORK(work);
  const Pass* const pass = &work->task->passes[work->index];
  const bool uses_tensor_cores = pass->uses_tensor_cores != 0;
  const int row_thread =
      uses_tensor_cores ? THREAD % kWarpThreads / kRowLanes : THREAD % (int)pass->row_threads;
  const Tile tile = tile_of(work, pass, row_thread);
  if (uses_tensor_cores) {
    apply_tile(tile, shared);
  } else {
    sum_tile(&tile, (int)pass->kind, shared);
  }
}
