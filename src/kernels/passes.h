// The screen's sums, for all the tasks of a launch. See load.h for the dialect and tasks.h for the
// descriptions.

/// What this work-group does.
typedef struct {
  GLOBAL const u8* plan;
  GLOBAL const Task* task;
  /// Of the pass or the test, and of this work-group among those on it.
  int index;
  i64 group;
  RowChoice choice;
  /// THREAD, which a PHASE must not ask for.
  int thread;
  Buffers buffers;
} Work;

INLINE GLOBAL u8* address_of(const Work* work, Place place) {
  return ADDRESS(work->buffers, place);
}

/// The plan is x, and y holds `launch.rows` items.
INLINE Work find_work(GLOBAL const u8* x_base, Launch launch, Buffers buffers) {
  GLOBAL const Item* const items = (GLOBAL const Item*)(x_base + launch.y.offset);
  // Each round waits for memory once, so it tells several ranges apart.
  enum { kRanges = 8 };
  int low = 0;
  for (int count = (int)launch.rows; count > 1;) {
    const int step = (count + kRanges - 1) / kRanges;
    int passed = 0;
    UNROLL
    for (int range = 1; range < kRanges; ++range) {
      const bool exists = range * step < count;
      const i64 first_group = items[exists ? low + range * step : low].first_group;
      passed += exists && first_group <= GROUP ? step : 0;
    }
    low += passed;
    count = count - passed < step ? count - passed : step;
  }
  Work work;
  work.plan = x_base + launch.x.offset;
  work.task = (GLOBAL const Task*)(work.plan + items[low].task);
  work.index = (int)items[low].index;
  work.group = GROUP - items[low].first_group;
  work.thread = THREAD;
  work.buffers = buffers;
  work.choice = work.task->choice;
  if (work.task->rotates != 0)
    work.choice.turn +=
        (u64)((GLOBAL const LedgerCounts*)address_of(&work, work.task->tests[0].entry))->calls;
  return work;
}

/// Starts a TASK_KERNEL, by declaring `const Work* name`.
#define FIND_WORK(name)                                       \
  DECLARE_BUFFERS(buffers);                                   \
  const Work found_work = find_work(x_base, launch, buffers); \
  const Work* const name = &found_work

/// Products and rows are counted among the task's.
INLINE i64 position_of_product(const Work* work, i64 product) {
  return chosen_product(work->choice, work->task->first_product + product);
}
INLINE i64 position_of_row(const Work* work, i64 row) {
  return chosen_row(work->choice, work->task->first_row + row);
}

/// The first element of a product's matrix.
INLINE GLOBAL u8* matrix_of(const Work* work, GLOBAL const Stack* stack, i64 product) {
  Place place = {stack->buffer, stack->first.offset + product * stack->task_stride};
  i64 position = position_of_product(work, product);
  for (int axis = 0; position != 0; ++axis) {
    place.offset += position % work->task->batch[axis] * stack->batch_strides[axis];
    position /= work->task->batch[axis];
  }
  return address_of(work, place);
}

INLINE GLOBAL const u8* row_of(const Work* work, GLOBAL const Stack* stack, i64 product, i64 row) {
  return matrix_of(work, stack, product) + position_of_row(work, row) * stack->first.row_stride;
}

INLINE real element_of(GLOBAL const u8* row, GLOBAL const Stack* stack, i64 column) {
  return decode(load_bits(row + column * stack->first.column_stride, stack->first.item_bytes),
                stack->first.dtype);
}

INLINE Series sampled_rows_of(const Work* work, GLOBAL const Pass* pass, i64 panel) {
  Series rows = pass->sampled_rows[(panel + 1) * pass->panel_rows >= work->task->rows ? 1 : 0];
  rows.first += panel * pass->panel_rows;
  return rows;
}

INLINE i64 row_of_repeat(const Work* work, GLOBAL const Pass* pass, i64 repeat) {
  const i64 per_panel = pass->sampled_rows[0].count;
  const Series rows = sampled_rows_of(work, pass, repeat / per_panel);
  return rows.first + repeat % per_panel * rows.step;
}

/// As many results as a sample has are joined at once, since each part is a wait for memory.
enum { kJoinedAtOnce = kSampleLines, kPartsAtOnce = 4 };

/// Where a result's first part is, counted in reals from the pass's `out`.
INLINE i64 place_of_result(GLOBAL const Pass* pass, i64 unit, i64 row, i64 line) {
  return unit * pass->unit_step + row * pass->row_step + line * pass->line_step;
}

/// Adds up the parts of some of a pass's results, in their order. `out` is the pass's.
INLINE void join_parts(GLOBAL const Pass* pass, GLOBAL const real* out,
                       const i64 places[kJoinedAtOnce], real totals[kJoinedAtOnce]) {
  const int parts = (int)pass->parts;
  UNROLL
  for (int index = 0; index < kJoinedAtOnce; ++index) totals[index] = 0;
  for (int first = 0; first < parts; first += kPartsAtOnce) {
    UNROLL
    for (int more = 0; more < kPartsAtOnce; ++more) {
      const bool exists = first + more < parts;
      GLOBAL const real* const part = out + (exists ? first + more : first) * pass->part_step;
      UNROLL
      for (int index = 0; index < kJoinedAtOnce; ++index) {
        const real value = part[places[index]];
        totals[index] += exists ? value : 0;
      }
    }
  }
}

/// Neighbouring work-groups read the same memory, as far as any do.
INLINE Tile tile_of(const Work* work, GLOBAL const Pass* pass, int row_thread) {
  const int kind = (int)pass->kind;
  const i64 tile_rows = kThreadRows * pass->row_threads;
  // A launch has fewer than 2^32 work-groups, and narrow divisions are several times quicker.
  const unsigned int tiles = (unsigned int)pass->tiles;
  const unsigned int parts = (unsigned int)pass->parts;
  const unsigned int ways = kind == kMultiplies ? pass->repeats : bands_of(work->task->groups);
  const unsigned int group = (unsigned int)work->group;
  const i64 repeat = kind == kMultiplies ? group % ways : 0;
  const i64 part = group / ways % parts;
  const i64 first_row = group / ways / parts % tiles * tile_rows;
  const i64 product = group / ways / parts / tiles;

  Tile tile;
  tile.row_count = (int)(pass->rows - first_row < tile_rows ? pass->rows - first_row : tile_rows);
  tile.row_threads = (int)pass->row_threads;
  tile.row_thread = row_thread;
  tile.x = pass->x.first;
  tile.y = pass->y.first;
  GLOBAL const u8* const x = matrix_of(work, &pass->x, product);
  UNROLL
  for (int r = 0; r < kThreadRows; ++r) {
    const i64 row = first_row + row_in_tile(&tile, r);
    tile.rows[r] =
        x + (pass->takes_chosen_rows != 0 ? position_of_row(work, row) : row) * tile.x.row_stride;
  }
  tile.y_start = matrix_of(work, &pass->y, product);
  if (kind == kMultiplies)
    tile.y_start += position_of_row(work, row_of_repeat(work, pass, repeat)) * tile.y.row_stride;
  tile.first_column = part * pass->part_columns;
  tile.end_column = part + 1 < pass->parts ? tile.first_column + pass->part_columns : pass->columns;
  tile.groups = (int)work->task->groups;
  tile.band = kind == kMultiplies ? 0 : (int)(group % ways);
  tile.row_step = pass->row_step;
  tile.line_step = pass->line_step;
  tile.out = (GLOBAL real*)address_of(work, pass->out) +
             (product * pass->repeats + repeat) * pass->unit_step + part * pass->part_step +
             first_row * pass->row_step;
  return tile;
}

STREAMING_TASK_KERNEL(sum) {
  SHARED real shared[TILE_SLOTS * PITCH];
  FIND_WORK(work);
  GLOBAL const Pass* const pass = &work->task->passes[work->index];
  const Tile tile = tile_of(work, pass, THREAD % (int)pass->row_threads);
  sum_tile(&tile, (int)pass->kind, shared);
}
