// Writes what `judge` has found into the ledger and its rings. See load.h for the dialect.

/// Leaves the joined ScreenTotals of some of the judging work-groups.
PHASE void join_judges(const Work* work, LOCAL real* shared) {
  GLOBAL const ScreenTotals* const judged =
      (GLOBAL const ScreenTotals*)address_of(work, work->task->tests[work->index].totals);
  ScreenTotals totals = {0, 0, 0, {0, 0, 0, 0, 0, 0, 0}, 0, 0, 0, 0, 0, 0, 0};
  const i64 groups = work->task->products * judges_per_product(work->task);
  for (i64 group = work->thread; group < groups; group += kThreads) {
    const ScreenTotals more = judged[group];
    join((real*)&totals, (const real*)&more, kScreenSums, kScreenValues);
  }
  leave_totals(shared, work->thread, (const real*)&totals, kScreenValues);
}

INLINE GLOBAL LedgerCounts* entry_of(const Work* work) {
  return (GLOBAL LedgerCounts*)address_of(work, work->task->tests[work->index].entry);
}

INLINE LedgerCounts earlier_counts(const Work* work) {
  LedgerCounts counts = {0, 0, 0, 0, 0};
  if (work->task->accumulates != 0) counts = *entry_of(work);
  return counts;
}

/// The ring's slots in use once the suspects are in it.
INLINE i64 held_with(const Work* work, i64 held, i64 suspects) {
  const i64 capacity = work->task->tests[work->index].capacity;
  return held + suspects < capacity ? held + suspects : capacity;
}

/// All threads take the same course, and share the copying.
PHASE void fill_ring(const Work* work, i64 suspects) {
  GLOBAL const Task* const task = work->task;
  GLOBAL const Test* const test = &task->tests[work->index];
  GLOBAL const ScreenTotals* const totals =
      (GLOBAL const ScreenTotals*)address_of(work, test->totals);
  GLOBAL const u8* const is_suspect = address_of(work, test->is_suspect);
  const LedgerCounts counts = earlier_counts(work);
  const i64 per_product = judges_per_product(task);
  const i64 end = held_with(work, counts.held, suspects);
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
      if (work->thread == 0) ((GLOBAL RingSlot*)address_of(work, test->slots))[held] = slot;
      for (int side = kOverA; side < test->copied; ++side) {
        GLOBAL const Pass* const pass = &task->passes[side];
        copy_rows(
            row_of(work, &pass->x, product, row), pass->x.first, 1, pass->columns,
            address_of(work, test->copies[side]) + held * pass->columns * pass->x.first.item_bytes,
            work->thread);
      }
      ++held;
    }
  }
}

PHASE void write_entry(const Work* work, LOCAL const real* shared, i64 suspects) {
  if (work->thread < kScreenValues) {
    GLOBAL real* const booked = (GLOBAL real*)(entry_of(work) + 1) + work->thread;
    const real total = joined_total(shared, work->thread);
    *booked = work->task->accumulates != 0 ? join_pair(total, *booked, work->thread < kScreenSums)
                                           : total;
  }
  if (work->thread != 0) return;
  LedgerCounts counts = earlier_counts(work);
  counts.calls += 1;
  counts.suspect_calls += suspects > 0 ? 1 : 0;
  counts.suspect_rows += suspects;
  counts.unchecked += work->task->unchecked;
  counts.held = held_with(work, counts.held, suspects);
  *entry_of(work) = counts;
}

/// A work-group for each test.
TASK_KERNEL(book) {
  SHARED real shared[kScreenValues * PITCH];
  FIND_WORK(work);
  join_judges(work, shared);
  join_left_totals(shared, kScreenSums, kScreenValues);
  // ScreenTotals::suspects comes first.
  const i64 suspects = (i64)joined_total(shared, 0);
  fill_ring(work, suspects);
  // Every thread has then read the entry.
  BARRIER_FOR_ALL_MEMORY();
  write_entry(work, shared, suspects);
}
