// Applies the rules of verify/detail/bounds/portable/ to the sums, and writes the ledger. See
// load.h for the dialect.

/// A work-group for each sampled row of a pass.
TASK_KERNEL(weigh) {
  SHARED real shared[kSampleValues * PITCH];
  const Work work = find_work(x_base, launch, BUFFERS);
  GLOBAL const Pass* const passes = work.task->passes;
  GLOBAL const Pass* const pass = &passes[work.index];
  const SampleRules rules = rules_of(&work, 0)->samples;
  const i64 product = work.group / pass->repeats;
  const i64 row = row_of_repeat(&work, pass, work.group % pass->repeats);
  GLOBAL const u8* const c = row_of(&work, &passes[kOverC].x, product, row, BUFFERS);
  GLOBAL const u8* const bias =
      work.task->has_bias != 0 ? row_of(&work, &passes[kOverBias].x, product, row, BUFFERS) : 0;
  GLOBAL const real* const out = (GLOBAL const real*)ADDRESS(pass->out);
  const Series columns = pass->output_columns;

  SampleTotals totals = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
  for (i64 index = THREAD; index < columns.count; index += kThreads) {
    const i64 column = columns.first + index * columns.step;
    const i64 before = index > 0 ? index - 1 : columns.count - 1;
    const Sample sample = {element_of(c, &passes[kOverC].x, column),
                           bias != 0 ? element_of(bias, &passes[kOverBias].x, column) : 0,
                           result_of(pass, out, work.group, index, kSum),
                           result_of(pass, out, work.group, index, kTerms),
                           result_of(pass, out, work.group, index, kPartials),
                           sqrt(result_of(pass, out, work.group, index, kSquares)),
                           sqrt(result_of(pass, out, work.group, index, kSquaresOfY)),
                           sqrt(result_of(pass, out, work.group, index, kSquaresOfX)),
                           element_of(c, &passes[kOverC].x, columns.first + before * columns.step)};
    const SampleTotals more = screen_sample(&rules, &sample);
    join((real*)&totals, (const real*)&more, kSampleSums, kSampleValues);
  }
  join_threads(shared, (real*)&totals, kSampleSums, kSampleValues);
  if (THREAD == 0) ((GLOBAL SampleTotals*)ADDRESS(pass->sample_totals))[work.group] = totals;
}

/// What the samples of a panel say about the kernel.
typedef struct {
  real telling;
  real cancelling;
  real with_parts;
  real gain;
} Evidence;

/// The totals of the first sampled row of the panel that holds `row`.
INLINE GLOBAL const SampleTotals* samples_of(GLOBAL const Pass* pass, i64 product, i64 row,
                                             BUFFER_PARAMETERS) {
  return (GLOBAL const SampleTotals*)ADDRESS(pass->sample_totals) + product * pass->repeats +
         row / pass->panel_rows * pass->sampled_rows[0].count;
}

/// Null if the row is not sampled.
INLINE GLOBAL const SampleTotals* samples_of_row(const Work* work, GLOBAL const Pass* pass,
                                                 i64 product, i64 row, BUFFER_PARAMETERS) {
  if (pass->rows == 0 || product >= pass->products) return 0;
  const Series rows = sampled_rows_of(work, pass, row / pass->panel_rows);
  const i64 index = (row - rows.first) / rows.step;
  if (index < 0 || index >= rows.count || rows.first + index * rows.step != row) return 0;
  return samples_of(pass, product, row, BUFFERS) + index;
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
                            Evidence evidence, bool may_pass, ScreenTotals* totals,
                            BUFFER_PARAMETERS) {
  GLOBAL const Task* const task = work->task;
  GLOBAL const ScreenRules* const rules = rules_of(work, work->index);
  const int groups = (int)task->groups;
  const int norms = groups + bands_of(groups);
  const i64 n = task->passes[kOverC].columns;
  const Measures measures =
      task->derives != 0 ? *derived_measures(work, product, BUFFERS) : rules->measures;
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
                         smallest_of(row_of(work, &over_bias->x, product, row, BUFFERS), over_bias);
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

/// A thread for each row.
TASK_KERNEL(judge) {
  SHARED real shared[kScreenValues * PITCH];
  SHARED Evidence sampled_rows[kThreads];
  const Work work = find_work(x_base, launch, BUFFERS);
  GLOBAL const Task* const task = work.task;
  GLOBAL const Test* const test = &task->tests[work.index];
  GLOBAL const ScreenRules* const rules = rules_of(&work, work.index);
  const i64 per_product = (task->rows + kThreads - 1) / kThreads;
  const i64 product = work.group / per_product;
  const i64 first_row = work.group % per_product * kThreads;
  const int rows = (int)(task->rows - first_row < kThreads ? task->rows - first_row : kThreads);

  // All threads join the parts, of which a single row has many.
  const int of_a = (int)task->groups + 3;
  const int of_c = 2 * (int)task->groups + bands_of(task->groups);
  const int lines = task->is_exhaustive != 0 ? 0 : of_a + (task->has_bias != 0 ? 2 : 1) * of_c;
  GLOBAL real* const joined =
      (GLOBAL real*)ADDRESS(test->joined) + (product * task->rows + first_row) * lines;
  for (int side = kOverA; side <= kOverBias && lines > 0; ++side) {
    GLOBAL const Pass* const pass = &task->passes[side];
    GLOBAL const real* const out = (GLOBAL const real*)ADDRESS(pass->out);
    const int count = side == kOverA ? of_a : of_c;
    for (int index = THREAD; index < rows * count && pass->rows > 0; index += kThreads) {
      const int row = index / count;
      joined[row * lines + (side == kOverA ? 0 : of_a + (side - kOverC) * of_c) + index % count] =
          result_of(pass, out, product, pass->rows == 1 ? 0 : first_row + row, index % count);
    }
  }
  GLOBAL const Pass* const sentinels = &task->passes[kOverSamples];
  const int sampled =
      sentinels->rows == 0
          ? 0
          : (int)sampled_rows_of(&work, sentinels, first_row / sentinels->panel_rows).count;
  if (THREAD < sampled) {
    GLOBAL const SampleTotals* const row =
        samples_of(sentinels, product, first_row, BUFFERS) + THREAD;
    const Evidence evidence = {
        row->telling, row->cancelling, row->with_parts,
        row->harmful == 0 ? noise_gain_of(row->squared_errors, (real)sentinels->rows) : 1};
    sampled_rows[THREAD] = evidence;
  }
  BARRIER_FOR_ALL_MEMORY();

  ScreenTotals totals = {0, 0, 0, {0, 0, 0, 0, 0, 0, 0}, 0, 0, 0, 0, 0, 0, 0};
  if (THREAD < rows) {
    const i64 row = first_row + THREAD;
    const bool recomputes = rules->recomputes != 0;
    const Evidence evidence =
        join_evidence(sampled_rows, sampled, recomputes && task->is_exhaustive == 0);
    // One wrong sentinel widens the screen as parts would, so it must be found here.
    const bool allows_parts =
        rules->samples.parts_of_peak > 0 &&
        !(recomputes && are_parts_ruled_out(evidence.telling, evidence.with_parts, 1));
    GLOBAL const SampleTotals* const own = samples_of_row(&work, sentinels, product, row, BUFFERS);
    GLOBAL const SampleTotals* const whole =
        task->tests_whole_rows != 0 && recomputes
            ? samples_of_row(&work, &task->passes[kOverWholeRows], product, row, BUFFERS)
            : 0;
    const bool is_clear =
        task->is_exhaustive != 0
            ? judge_elements(rules, own, allows_parts, sentinels->rows, &totals)
            : judge_checksums(
                  &work, product, row, joined + THREAD * lines, evidence,
                  are_samples_clear(own, allows_parts) && are_samples_clear(whole, allows_parts),
                  &totals, BUFFERS);
    ADDRESS(test->is_suspect)[product * task->rows + row] = is_clear ? 0 : 1;
    totals.suspects = is_clear ? 0 : 1;
    totals.cleared = is_clear ? 1 : 0;
    totals.with_parts = evidence.with_parts;
    totals.lacking_telling = fmax(enough_samples() - evidence.telling, (real)0);
    totals.lacking_cancelling = fmax(enough_samples() - evidence.cancelling, (real)0);
  }
  join_threads(shared, (real*)&totals, kScreenSums, kScreenValues);
  if (THREAD == 0) ((GLOBAL ScreenTotals*)ADDRESS(test->totals))[work.group] = totals;
}

/// All threads take the same course, and share the copying. Returns the slots in use.
INLINE i64 fill_ring(const Work* work, LedgerCounts counts, i64 suspects, BUFFER_PARAMETERS) {
  GLOBAL const Task* const task = work->task;
  GLOBAL const Test* const test = &task->tests[work->index];
  GLOBAL const ScreenTotals* const totals = (GLOBAL const ScreenTotals*)ADDRESS(test->totals);
  GLOBAL const u8* const is_suspect = ADDRESS(test->is_suspect);
  const i64 per_product = (task->rows + kThreads - 1) / kThreads;
  const i64 end = counts.held + suspects < test->capacity ? counts.held + suspects : test->capacity;
  i64 held = counts.held;
  for (i64 group = 0; held < end && group < task->products * per_product; ++group) {
    if (totals[group].suspects == 0) continue;
    const i64 product = group / per_product;
    const i64 first = group % per_product * kThreads;
    for (i64 row = first; row < first + kThreads && row < task->rows && held < end; ++row) {
      if (is_suspect[product * task->rows + row] == 0) continue;
      const RingSlot slot = {counts.calls, suspects, task->tag,
                             position_of_product(work, product) * work->choice.rows.extent +
                                 position_of_row(work, row),
                             task->first_product + product};
      if (THREAD == 0) ((GLOBAL RingSlot*)ADDRESS(test->slots))[held] = slot;
      for (int side = kOverA; side < test->copied; ++side) {
        GLOBAL const Pass* const pass = &task->passes[side];
        copy_rows(row_of(work, &pass->x, product, row, BUFFERS), pass->x.first, 1, pass->columns,
                  ADDRESS(test->copies[side]) + held * pass->columns * pass->x.first.item_bytes);
      }
      ++held;
    }
  }
  return held;
}

/// A work-group for each test.
TASK_KERNEL(book) {
  SHARED real shared[kScreenValues * PITCH];
  const Work work = find_work(x_base, launch, BUFFERS);
  GLOBAL const Task* const task = work.task;
  GLOBAL const Test* const test = &task->tests[work.index];
  GLOBAL LedgerCounts* const entry = (GLOBAL LedgerCounts*)ADDRESS(test->entry);
  LedgerCounts counts = {0, 0, 0, 0, 0};
  if (task->accumulates != 0) counts = *entry;
  ScreenTotals totals = {0, 0, 0, {0, 0, 0, 0, 0, 0, 0}, 0, 0, 0, 0, 0, 0, 0};
  const i64 groups = task->products * ((task->rows + kThreads - 1) / kThreads);
  for (i64 group = THREAD; group < groups; group += kThreads) {
    const ScreenTotals more = ((GLOBAL const ScreenTotals*)ADDRESS(test->totals))[group];
    join((real*)&totals, (const real*)&more, kScreenSums, kScreenValues);
  }
  // Every thread has then read the entry too.
  BARRIER_FOR_ALL_MEMORY();
  join_threads(shared, (real*)&totals, kScreenSums, kScreenValues);

  const i64 suspects = (i64)totals.suspects;
  counts.held = fill_ring(&work, counts, suspects, BUFFERS);
  if (THREAD == 0) {
    counts.calls += 1;
    counts.suspect_calls += suspects > 0 ? 1 : 0;
    counts.suspect_rows += suspects;
    counts.unchecked += task->unchecked;
    *entry = counts;
    GLOBAL ScreenTotals* const booked = (GLOBAL ScreenTotals*)(entry + 1);
    if (task->accumulates != 0) {
      const ScreenTotals earlier = *booked;
      join((real*)&totals, (const real*)&earlier, kScreenSums, kScreenValues);
    }
    *booked = totals;
  }
}
