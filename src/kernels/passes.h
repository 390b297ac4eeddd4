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
} Work;

/// The plan is x, and y holds `launch.rows` items.
INLINE Work find_work(GLOBAL const u8* x_base, Launch launch, BUFFER_PARAMETERS) {
  GLOBAL const Item* const items = (GLOBAL const Item*)(x_base + launch.y.offset);
  i64 low = 0;
  for (i64 high = launch.rows; high - low > 1;) {
    const i64 middle = (low + high) / 2;
    if (items[middle].first_group <= GROUP) {
      low = middle;
    } else {
      high = middle;
    }
  }
  Work work;
  work.plan = x_base + launch.x.offset;
  work.task = (GLOBAL const Task*)(work.plan + items[low].task);
  work.index = (int)items[low].index;
  work.group = GROUP - items[low].first_group;
  work.choice = work.task->choice;
  if (work.task->rotates != 0)
    work.choice.turn +=
        (u64)((GLOBAL const LedgerCounts*)ADDRESS(work.task->tests[0].entry))->calls;
  return work;
}

/// Products and rows are counted among the task's.
INLINE i64 position_of_product(const Work* work, i64 product) {
  return chosen_product(work->choice, work->task->first_product + product);
}
INLINE i64 position_of_row(const Work* work, i64 row) {
  return chosen_row(work->choice, work->task->first_row + row);
}

/// The first element of a product's matrix.
INLINE GLOBAL u8* matrix_of(const Work* work, GLOBAL const Stack* stack, i64 product,
                            BUFFER_PARAMETERS) {
  Place place = {stack->buffer, stack->first.offset + product * stack->task_stride};
  i64 position = position_of_product(work, product);
  for (int axis = 0; position != 0; ++axis) {
    place.offset += position % work->task->batch[axis] * stack->batch_strides[axis];
    position /= work->task->batch[axis];
  }
  return ADDRESS(place);
}

INLINE GLOBAL const u8* row_of(const Work* work, GLOBAL const Stack* stack, i64 product, i64 row,
                               BUFFER_PARAMETERS) {
  return matrix_of(work, stack, product, BUFFERS) +
         position_of_row(work, row) * stack->first.row_stride;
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

/// Adds up the parts of one of a pass's results. `out` is the pass's.
INLINE real result_of(GLOBAL const Pass* pass, GLOBAL const real* out, i64 unit, i64 row,
                      i64 line) {
  out += unit * pass->unit_step + row * pass->row_step + line * pass->line_step;
  real total = 0;
  for (i64 part = 0; part < pass->parts; ++part) total += out[part * pass->part_step];
  return total;
}

/// Neighbouring work-groups read the same memory, as far as any do.
TASK_KERNEL(sum) {
  SHARED real shared[TILE_SLOTS * PITCH];
  const Work work = find_work(x_base, launch, BUFFERS);
  GLOBAL const Pass* const pass = &work.task->passes[work.index];
  const int kind = (int)pass->kind;
  const i64 tile_rows = kThreadRows * pass->row_threads;
  const i64 tiles = (pass->rows + tile_rows - 1) / tile_rows;
  const unsigned int ways = kind == kMultiplies ? pass->repeats : bands_of(work.task->groups);
  const unsigned int group = (unsigned int)work.group;
  const i64 repeat = kind == kMultiplies ? group % ways : 0;
  const i64 part = group / ways % (unsigned int)pass->parts;
  const i64 first_row = group / ways / (unsigned int)pass->parts % (unsigned int)tiles * tile_rows;
  const i64 product = group / ways / (unsigned int)(pass->parts * tiles);

  Tile tile;
  tile.row_count = (int)(pass->rows - first_row < tile_rows ? pass->rows - first_row : tile_rows);
  tile.row_threads = (int)pass->row_threads;
  tile.x = pass->x.first;
  tile.y = pass->y.first;
  GLOBAL const u8* const x = matrix_of(&work, &pass->x, product, BUFFERS);
  UNROLL
  for (int r = 0; r < kThreadRows; ++r) {
    const i64 row = first_row + row_in_tile(&tile, r);
    tile.rows[r] =
        x + (pass->takes_chosen_rows != 0 ? position_of_row(&work, row) : row) * tile.x.row_stride;
  }
  tile.y_start = matrix_of(&work, &pass->y, product, BUFFERS);
  if (kind == kMultiplies)
    tile.y_start += position_of_row(&work, row_of_repeat(&work, pass, repeat)) * tile.y.row_stride;
  tile.first_column = part * pass->part_columns;
  tile.end_column = part + 1 < pass->parts ? tile.first_column + pass->part_columns : pass->columns;
  tile.groups = (int)work.task->groups;
  tile.band = kind == kMultiplies ? 0 : (int)(group % ways);
  tile.row_step = pass->row_step;
  tile.line_step = pass->line_step;
  tile.out = (GLOBAL real*)ADDRESS(pass->out) +
             (product * pass->repeats + repeat) * pass->unit_step + part * pass->part_step +
             first_row * pass->row_step;
  sum_tile(&tile, kind, shared);
}
