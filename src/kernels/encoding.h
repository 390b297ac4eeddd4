// What an unprepared B needs between its passes. Each kernel has a work-group for each B. See
// load.h for the dialect.

INLINE GLOBAL const ScreenRules* rules_of(const Work* work, int test) {
  return (GLOBAL const ScreenRules*)(work->plan + work->task->tests[test].rules);
}

INLINE bool are_in_range(GLOBAL const ScreenRules* rules, real squares) {
  return rules->lowest_squares <= squares && squares <= rules->highest_squares;
}

INLINE GLOBAL Measures* derived_measures(const Work* work, i64 product) {
  return (GLOBAL Measures*)(address_of(work, work->task->measures) +
                            product * work->task->derived_stride);
}

/// The sizes of a B's columns.
typedef struct {
  GLOBAL const real* squares;
  i64 step;
  /// Null unless the bias counts.
  GLOBAL const u8* bias;
  GLOBAL const Stack* bias_stack;
  real bias_factor;
  real mask_ceiling;
} Columns;

INLINE real size_of_column(const Columns* columns, i64 column) {
  const real norm = sqrt(columns->squares[column * columns->step]);
  if (columns->bias == 0) return norm;
  return size_with_bias(norm, element_of(columns->bias, columns->bias_stack, column),
                        columns->bias_factor, columns->mask_ceiling);
}

/// Narrows down, by their logarithms, the range in which the lower median of `count` sizes lies.
INLINE real median_size(const Columns* columns, i64 n, real count, real least, real largest,
                        LOCAL real* shared) {
  real low = log2(least);
  real width = log2(largest) - low;
  for (int round = 0; round < kMedianRounds; ++round) {
    width /= (int)kMedianRanges;
    real up_to[kMedianRanges];
    UNROLL
    for (int range = 0; range < kMedianRanges; ++range) up_to[range] = 0;
    for (i64 column = THREAD; column < n; column += kThreads) {
      const real size = size_of_column(columns, column);
      const real place = size > 0 ? log2(size) - low : (real)INFINITY;
      UNROLL
      for (int range = 0; range < kMedianRanges; ++range)
        up_to[range] += place <= (range + 1) * width ? 1 : 0;
    }
    join_threads(shared, up_to, kMedianRanges, kMedianRanges);
    UNROLL
    for (int range = 0; range + 1 < kMedianRanges; ++range)
      low += 2 * up_to[range] < count ? width : 0;
  }
  return exp2(low + width);
}

/// Writes the coefficients and their measures.
TASK_KERNEL(damp) {
  SHARED real shared[kMedianRanges * PITCH];
  FIND_WORK(work);
  GLOBAL const Task* const task = work->task;
  GLOBAL const ScreenRules* const rules = rules_of(work, 0);
  GLOBAL const Pass* const whole = &task->passes[kOverWholeRows];
  const i64 n = task->passes[kOverC].columns;
  const i64 measured = whole->rows;
  GLOBAL const real* const lines = (GLOBAL const real*)address_of(work, whole->out) +
                                   work->group * whole->repeats * whole->unit_step;
  Columns columns = {lines + kSquaresOfX * whole->line_step,
                     whole->row_step,
                     0,
                     &task->passes[kOverBias].x,
                     0,
                     rules->mask_ceiling};
  if (measured > 0 && task->has_bias != 0) {
    // A product element is about rms(A) times a column norm; one row of A stands for the rest.
    columns.bias_factor =
        rules->bias_factor / sqrt(lines[kSquaresOfY * whole->line_step] / rules->samples.depth);
    if (is_finite(columns.bias_factor))
      columns.bias = row_of(work, columns.bias_stack, work->group, 0);
  }

  enum { kCount, kInverseLeast, kLargest, kColumnSquares };
  real sizes[4] = {0, 0, 0, 0};
  for (i64 column = THREAD; column < measured; column += kThreads) {
    const real size = size_of_column(&columns, column);
    const bool counts = is_finite(size) && size > 0;
    const real more[4] = {counts ? (real)1 : 0, counts ? 1 / size : 0, counts ? size : 0,
                          columns.squares[column * columns.step]};
    join(sizes, more, 1, 4);
  }
  join_threads(shared, sizes, 1, 4);
  const real least = 1 / sizes[kInverseLeast];
  const bool may_damp = task->damps != 0 && sizes[kLargest] > damping_ceiling(least);
  const real ceiling = damping_ceiling(
      median_size(&columns, may_damp ? n : 0, sizes[kCount], least, sizes[kLargest], shared));

  GLOBAL const float* const undamped = (GLOBAL const float*)(work->plan + task->undamped);
  GLOBAL float* const coefficients =
      (GLOBAL float*)matrix_of(work, &task->passes[kOverB].y, work->group);
  real totals[2] = {0, 0};
  for (i64 column = THREAD; column < (n + kChunk - 1) / kChunk * kChunk; column += kThreads) {
    const real size = may_damp && column < n ? size_of_column(&columns, column) : 0;
    const real value = undamped[column] *
                       (size > ceiling ? damping_factor(size, ceiling, rules->smallest_factor) : 1);
    coefficients[column] = (float)value;
    const real more[2] = {value * value, column < n ? 1 / fabs(value) : 0};
    join(totals, more, 1, 2);
  }
  join_threads(shared, totals, 1, 2);
  if (THREAD == 0) {
    GLOBAL Measures* const measures = derived_measures(work, work->group);
    measures->norm = sqrt(totals[0]);
    measures->smallest = 1 / totals[1];
    measures->column_norm = sqrt(sizes[kColumnSquares]);
  }
}

/// Turns B's projection into a table: each k's largest squares take the place of its first size.
TASK_KERNEL(tabulate) {
  SHARED real shared[3 * PITCH];
  FIND_WORK(work);
  GLOBAL const Task* const task = work->task;
  GLOBAL const Pass* const pass = &task->passes[kOverB];
  const i64 depth = task->passes[kOverA].columns;
  const int groups = (int)task->groups;
  const int bands = bands_of(groups);
  GLOBAL real* const lines =
      (GLOBAL real*)address_of(work, pass->out) + work->group * pass->unit_step;
  enum { kAllSquares, kSize, kLargestSquares };
  real totals[3] = {0, 0, 0};
  for (i64 k = THREAD; k < depth; k += kThreads) {
    real more[3] = {0, 0, 0};
    for (int g = 0; g < groups; ++g) {
      const real squares = lines[(groups + bands + g) * pass->line_step + k];
      more[kAllSquares] =
          squares > more[kAllSquares] || isnan(squares) ? squares : more[kAllSquares];
      more[kSize] += fabs(lines[g * pass->line_step + k]) * SIZE_SCALE +
                     (g < bands ? lines[(groups + g) * pass->line_step + k] : 0);
    }
    lines[groups * pass->line_step + k] = more[kLargestSquares] = more[kAllSquares];
    join(totals, more, 2, 3);
  }
  join_threads(shared, totals, 2, 3);

  GLOBAL const Pass* const sentinels = &task->passes[kOverSamples];
  if (task->keeps_sentinels != 0) {
    copy_rows(matrix_of(work, &sentinels->x, work->group), sentinels->x.first, sentinels->rows,
              depth, address_of(work, task->kept_sentinels) + work->group * task->derived_stride,
              THREAD);
  }
  if (THREAD == 0) {
    GLOBAL const ScreenRules* const rules = rules_of(work, 0);
    GLOBAL Measures* const measures = derived_measures(work, work->group);
    measures->checksum_norm = rules->root_count * sqrt(totals[kAllSquares]);
    // With a NaN or an infinity in B, no row clears whatever the range.
    const bool is_plain = is_finite(measures->column_norm) &&
                          (are_in_range(rules, totals[kLargestSquares]) || totals[kSize] == 0);
    measures->is_in_range = is_plain || !is_finite(totals[kSize]) ? 1 : 0;
  }
}
