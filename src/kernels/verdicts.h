// Applies the rules of verify/detail/bounds/portable/ to the sums. See load.h for the dialect.

/// Leaves the SampleTotals of this thread's samples.
PHASE void weigh_samples(const Work* work, LOCAL real* shared) {
  GLOBAL const Pass* const passes = work->task->passes;
  GLOBAL const Pass* const pass = &passes[work->index];
  const SampleRules rules = rules_of(work, 0)->samples;
  const i64 product = work->group / pass->repeats;
  const i64 row = row_of_repeat(work, pass, work->group % pass->repeats);
  GLOBAL const u8* const c = row_of(work, &passes[kOverC].x, product, row);
  GLOBAL const u8* const bias =
      work->task->has_bias != 0 ? row_of(work, &passes[kOverBias].x, product, row) : 0;
  GLOBAL const real* const out = (GLOBAL const real*)address_of(work, pass->out);
  const Series columns = pass->output_columns;

  SampleTotals totals = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
  for (i64 index = work->thread; index < columns.count; index += kThreads) {
    const i64 column = columns.first + index * columns.step;
    const i64 before = index > 0 ? index - 1 : columns.count - 1;
    i64 places[kSampleLines];
    real sums[kSampleLines];
    UNROLL
    for (int line = 0; line < kSampleLines; ++line)
      places[line] = place_of_result(pass, work->group, index, line);
    join_parts(pass, out, places, sums);
    const Sample sample = {element_of(c, &passes[kOverC].x, column),
                           bias != 0 ? element_of(bias, &passes[kOverBias].x, column) : 0,
                           sums[kSum],
                           sums[kTerms],
                           sums[kPartials],
                           sqrt(sums[kSquares]),
                           sqrt(sums[kSquaresOfY]),
                           sqrt(sums[kSquaresOfX]),
                           element_of(c, &passes[kOverC].x, columns.first + before * columns.step)};
    const SampleTotals more = screen_sample(&rules, &sample);
    join((real*)&totals, (const real*)&more, kSampleSums, kSampleValues);
  }
  leave_totals(shared, work->thread, (const real*)&totals, kSampleValues);
}

/// Stores `count` joined totals as this work-group's.
INLINE void store_totals(const Work* work, LOCAL const real* shared, Place totals, int count) {
  if (work->thread >= count) return;
  ((GLOBAL real*)address_of(work, totals))[work->group * count + work->thread] =
      joined_total(shared, work->thread);
}

/// A work-group for each sampled row of a pass.
TASK_KERNEL(weigh) {
  SHARED real shared[kSampleValues * PITCH];
  FIND_WORK(work);
  weigh_samples(work, shared);
  join_left_totals(shared, kSampleSums, kSampleValues);
  store_totals(work, shared, work->task->passes[work->index].sample_totals, kSampleValues);
}

/// What the samples of a panel say about the kernel.
typedef struct {
  real telling;
  real cancelling;
  real with_parts;
  real gain;
} Evidence;

/// The totals of the first sampled row of the panel that holds `row`.
INLINE GLOBAL const SampleTotals* samples_of(const Work* work, GLOBAL const Pass* pass, i64 product,
                                             i64 row) {
  return (GLOBAL const SampleTotals*)address_of(work, pass->sample_totals) +
         product * pass->repeats + row / pass->panel_rows * pass->sampled_rows[0].count;
}

/// Null if the row is not sampled.
INLINE GLOBAL const SampleTotals* samples_of_row(const Work* work, GLOBAL const Pass* pass,
                                                 i64 product, i64 row) {
  if (pass->rows == 0 || product >= pass->products) return 0;
  const Series rows = sampled_rows_of(work, pass, row / pass->panel_rows);
  const i64 index = (row - rows.first) / rows.step;
  if (index < 0 || index >= rows.count || rows.first + index * rows.step != row) return 0;
  return samples_of(work, pass, product, row) + index;
}

/// The first `count` threads have each left one row's evidence in shared memory. The lower median
/// of the gains keeps an odd row from loosening the others.
INLINE Evidence join_evidence(LOCAL const Evidence* rows, int count, bool needs_gain) {
  Evidence all = {0, 0, 0, 1};
  for (int row = 0; row < count; ++row) {
    all.telling += rows[row].telling;
    all.cancelling += rows[row].cancelling;
    all.with_parts += rows[row].with_parts;
    if (!needs_gain || rows[row].gain == 1) continue;
    int smaller_gains = 0;
    for (int other = 0; other < count; ++other)
      smaller_gains += rows[other].gain < rows[row].gain ? 1 : 0;
    if (smaller_gains <= (count - 1) / 2) all.gain = fmax(all.gain, rows[row].gain);
  }
  return all;
}

/// Turns the groups' squares into norms. Where those left the range, only a row of zeros is
/// measured.
INLINE bool take_roots(GLOBAL const ScreenRules* rules, GLOBAL real* lines, int groups) {
  const int bands = bands_of(groups);
  real largest = 0;
  bool is_zero = true;
  for (int line = 0; line < groups + bands; ++line) is_zero = is_zero && lines[line] == 0;
  for (int line = groups + bands; line < 2 * groups + bands; ++line) {
    largest = fmax(largest, lines[line]);
    lines[line] = sqrt(lines[line]);
  }
  return is_zero || are_in_range(rules, largest);
}

INLINE real smallest_of(GLOBAL const u8* row, GLOBAL const Pass* pass) {
  real smallest = fabs(element_of(row, &pass->x, 0));
  for (i64 column = 1; column < pass->columns && pass->x.first.column_stride != 0; ++column)
    smallest = fmin(smallest, fabs(element_of(row, &pass->x, column)));
  return smallest;
}

/// `lines` are the row's joined ones: of A, then of C, then of the bias. Returns whether it is
/// clear.
INLINE bool judge_checksums(const Work* work, i64 product, i64 row, GLOBAL real* lines,
                            Evidence evidence, bool may_pass, ScreenTotals* totals) {
  GLOBAL const Task* const task = work->task;
  GLOBAL const ScreenRules* const rules = rules_of(work, work->index);
  const int groups = (int)task->groups;
  const int norms = groups + bands_of(groups);
  const i64 n = task->passes[kOverC].columns;
  const Measures measures = task->derives != 0 ? *derived_measures(work, product) : rules->measures;
  const bool has_parts = rules->samples.parts_of_peak > 0 &&
                         !are_parts_ruled_out(evidence.telling, evidence.with_parts, 0);
  RowRules model = has_parts ? rules->with_parts : rules->plain;
  model.parameters.sigmas *=
      gain_beside_parts(evidence.gain, rules->plain.relative, model.relative);
  totals->own_share = model.parameters.sigmas * model.relative;
  totals->inverse_smallest = 1 / measures.smallest;
  totals->column_norm = measures.column_norm;

  GLOBAL real* const output = lines + groups + 3;
  GLOBAL real* const bias = output + norms + groups;
  bool has_no_sums = true;
  for (int g = 0; g < groups; ++g) has_no_sums = has_no_sums && lines[g] == 0;
  const bool is_a_measured =
      (has_no_sums && lines[groups + 2] == 0) ||
      (are_in_range(rules, lines[groups + 1]) &&
       (are_in_range(rules, lines[groups]) || (has_no_sums && lines[groups] == 0)));
  if (!is_a_measured || measures.is_in_range == 0 || !take_roots(rules, output, groups) ||
      (task->has_bias != 0 && !take_roots(rules, bias, groups))) {
    return false;
  }

  const real a_norm = sqrt(lines[groups + 1]);
  RowSums sums = {output,
                  output + norms,
                  lines,
                  bias,
                  bias + norms,
                  0,
                  fabs(model.parameters.product_scale) * sqrt(lines[groups]),
                  rules->offsets * a_norm,
                  0,
                  n < groups ? (int)n : groups};
  RowVerdict verdict;
  GLOBAL const Pass* const over_bias = &task->passes[kOverBias];
  const bool is_bias_a_line = over_bias->rows == 1 || over_bias->x.first.column_stride == 0;
  // A large bias may hide the product, which takes a look at all its entries to know.
  for (int attempt = 0; attempt < 2; ++attempt) {
    verdict = screen_row(&model.parameters, &sums);
    if (verdict.is_valid != 0 || attempt == 1 || task->has_bias == 0 || !is_bias_a_line) break;
    sums.smallest_bias = fabs(model.parameters.beta) *
                         smallest_of(row_of(work, &over_bias->x, product, row), over_bias);
  }

  if (rules->exact_limit > 0) {
    const real products = fmin(rules->root_count * sqrt(rules->samples.depth) * sums.terms,
                               fabs(rules->samples.alpha) * a_norm * measures.checksum_norm);
    if (verdict.residual != 0 ||
        !are_sums_exact(rules->exact_limit, rules->root_count, rules->largest_norm, products,
                        verdict.output_norm + verdict.bias_norm)) {
      return false;
    }
  } else {
    if (verdict.is_valid == 0) return false;
    add_valid_row(&totals->rows, &verdict, model.parameters.sigmas * model.projection_noise);
    if (verdict.excesses > 0 || !may_pass) return false;
    add_cleared_row(&totals->rows, &verdict, a_norm);
  }
  totals->output_squares = scaled_square(verdict.row_norm, sqrt(output_scale()) / measures.norm);
  return true;
}

INLINE bool are_samples_clear(GLOBAL const SampleTotals* samples, bool allows_parts) {
  return samples == 0 || (allows_parts ? samples->beyond_parts : samples->with_parts) == 0;
}

INLINE bool judge_elements(GLOBAL const ScreenRules* rules, GLOBAL const SampleTotals* samples,
                           bool allows_parts, i64 n, ScreenTotals* totals) {
  if ((allows_parts ? samples->beyond_parts : samples->unproven) != 0 ||
      !(are_in_range(rules, samples->output_squares) || samples->result + samples->error == 0)) {
    return false;
  }
  const RowMaxima largest = {
      0, samples->error, samples->used_share * samples->used_share, samples->result, samples->bias,
      0, samples->a_norm};
  totals->rows = largest;
  totals->terms = samples->terms;
  totals->column_norm = samples->column_norm;
  totals->output_squares = samples->output_squares / (real)n * output_scale();
  return true;
}

/// Joins the parts of `count` lines of each row, into rows that lie `row_step` apart.
INLINE void join_rows(const Work* work, GLOBAL const Pass* pass, i64 product, i64 first_row,
                      int rows, int count, GLOBAL real* joined, int row_step) {
  GLOBAL const real* const out = (GLOBAL const real*)address_of(work, pass->out);
  const int end = pass->rows > 0 ? rows * count : 0;
  for (int first = work->thread; first < end; first += (int)kJoinedAtOnce * kThreads) {
    i64 places[kJoinedAtOnce];
    int targets[kJoinedAtOnce];
    real totals[kJoinedAtOnce];
    UNROLL
    for (int more = 0; more < kJoinedAtOnce; ++more) {
      // Past the end it repeats its first.
      const int index = first + more * kThreads < end ? first + more * kThreads : first;
      const int row = index / count;
      places[more] =
          place_of_result(pass, product, pass->rows == 1 ? 0 : first_row + row, index % count);
      targets[more] = row * row_step + index % count;
    }
    join_parts(pass, out, places, totals);
    UNROLL
    for (int more = 0; more < kJoinedAtOnce; ++more) joined[targets[more]] = totals[more];
  }
}

/// The rows that a work-group of `judge` has, all of one product.
typedef struct {
  i64 product;
  i64 first_row;
  int rows;
  /// Each row's joined lines: so many of A, and so many of C and then of the bias.
  GLOBAL real* joined;
  int of_a;
  int of_c;
  int lines;
  /// The sampled rows of their panel.
  int sampled;
} JudgedRows;

INLINE i64 judges_per_product(GLOBAL const Task* task) {
  return (task->rows + kThreads - 1) / kThreads;
}

INLINE JudgedRows judged_rows(const Work* work) {
  GLOBAL const Task* const task = work->task;
  GLOBAL const Pass* const sentinels = &task->passes[kOverSamples];
  JudgedRows own;
  own.product = work->group / judges_per_product(task);
  own.first_row = work->group % judges_per_product(task) * kThreads;
  own.rows = (int)(task->rows - own.first_row < kThreads ? task->rows - own.first_row : kThreads);
  own.of_a = (int)task->groups + kSizeSlots;
  own.of_c = 2 * (int)task->groups + bands_of(task->groups);
  own.lines = task->is_exhaustive != 0 ? 0 : own.of_a + (task->has_bias != 0 ? 2 : 1) * own.of_c;
  own.joined = (GLOBAL real*)address_of(work, task->tests[work->index].joined) +
               (own.product * task->rows + own.first_row) * own.lines;
  own.sampled =
      sentinels->rows == 0
          ? 0
          : (int)sampled_rows_of(work, sentinels, own.first_row / sentinels->panel_rows).count;
  return own;
}

/// All threads join the parts, of which a single row has many, and fetch the panel's evidence.
PHASE void gather_for_rows(const Work* work, LOCAL Evidence* sampled_rows) {
  const JudgedRows own = judged_rows(work);
  for (int side = kOverA; side <= kOverBias && own.lines > 0; ++side) {
    join_rows(work, &work->task->passes[side], own.product, own.first_row, own.rows,
              side == kOverA ? own.of_a : own.of_c,
              own.joined + (side == kOverA ? 0 : own.of_a + (side - kOverC) * own.of_c), own.lines);
  }
  if (work->thread >= own.sampled) return;
  GLOBAL const Pass* const sentinels = &work->task->passes[kOverSamples];
  GLOBAL const SampleTotals* const row =
      samples_of(work, sentinels, own.product, own.first_row) + work->thread;
  const Evidence evidence = {
      row->telling, row->cancelling, row->with_parts,
      row->harmful == 0 ? noise_gain_of(row->squared_errors, (real)sentinels->rows) : 1};
  sampled_rows[work->thread] = evidence;
}

/// Marks this thread's row, if it has one, and leaves its ScreenTotals.
PHASE void judge_row(const Work* work, LOCAL const Evidence* sampled_rows, LOCAL real* shared) {
  GLOBAL const Task* const task = work->task;
  GLOBAL const ScreenRules* const rules = rules_of(work, work->index);
  GLOBAL const Pass* const sentinels = &task->passes[kOverSamples];
  const JudgedRows own = judged_rows(work);
  ScreenTotals totals = {0, 0, 0, {0, 0, 0, 0, 0, 0, 0}, 0, 0, 0, 0, 0, 0, 0};
  if (work->thread < own.rows) {
    const i64 row = own.first_row + work->thread;
    const bool recomputes = rules->recomputes != 0;
    const Evidence evidence =
        join_evidence(sampled_rows, own.sampled, recomputes && task->is_exhaustive == 0);
    // One wrong sentinel widens the screen as parts would, so it must be found here.
    const bool allows_parts =
        rules->samples.parts_of_peak > 0 &&
        !(recomputes && are_parts_ruled_out(evidence.telling, evidence.with_parts, 1));
    GLOBAL const SampleTotals* const samples = samples_of_row(work, sentinels, own.product, row);
    GLOBAL const SampleTotals* const whole =
        task->tests_whole_rows != 0 && recomputes
            ? samples_of_row(work, &task->passes[kOverWholeRows], own.product, row)
            : 0;
    const bool is_clear =
        task->is_exhaustive != 0
            ? judge_elements(rules, samples, allows_parts, sentinels->rows, &totals)
            : judge_checksums(work, own.product, row, own.joined + work->thread * own.lines,
                              evidence,
                              are_samples_clear(samples, allows_parts) &&
                                  are_samples_clear(whole, allows_parts),
                              &totals);
    address_of(work, task->tests[work->index].is_suspect)[own.product * task->rows + row] =
        is_clear ? 0 : 1;
    totals.suspects = is_clear ? 0 : 1;
    totals.cleared = is_clear ? 1 : 0;
    totals.with_parts = evidence.with_parts;
    totals.lacking_telling = fmax(enough_samples() - evidence.telling, (real)0);
    totals.lacking_cancelling = fmax(enough_samples() - evidence.cancelling, (real)0);
  }
  leave_totals(shared, work->thread, (const real*)&totals, kScreenValues);
}

/// A thread for each row.
TASK_KERNEL(judge) {
  SHARED real shared[kScreenValues * PITCH];
  SHARED Evidence sampled_rows[kThreads];
  FIND_WORK(work);
  gather_for_rows(work, sampled_rows);
  BARRIER_FOR_ALL_MEMORY();
  judge_row(work, sampled_rows, shared);
  join_left_totals(shared, kScreenSums, kScreenValues);
  store_totals(work, shared, work->task->tests[work->index].totals, kScreenValues);
}
