// What the threads of a work-group do together. See load.h for the dialect.
//
// There are no atomics and every order of summation is fixed, so the same launch always gives the
// same bits.

/// One more than the threads, so that those who sum different values use different banks.
#define PITCH (kThreads + 1)

INLINE void put(GLOBAL u8* base, Source out, i64 line, i64 column, real value) {
  ((GLOBAL real*)(base + (out.offset + line * out.row_stride)))[column] = value;
}

/// What the threads `first`, `first + step` and so on have left in a slot of shared memory. The
/// step divides 8, so that the loads can go eight at a time.
INLINE real sum_of_threads(LOCAL const real* shared, int slot, int first, int step) {
  real total = 0;
  for (int thread = first; thread < kThreads; thread += 8 * step) {
    UNROLL
    for (int more = 0; more < 8; ++more) total += shared[slot * PITCH + thread + more * step];
  }
  return total;
}

/// Of values that are not negative.
INLINE real max_of_threads(LOCAL const real* shared, int slot) {
  real largest = 0;
  for (int thread = 0; thread < kThreads; ++thread)
    largest = fmax(largest, shared[slot * PITCH + thread]);
  return largest;
}

INLINE real join_pair(real total, real more, bool is_sum) {
  return is_sum ? total + more : fmax(total, more);
}

/// Totals are arrays whose first `sums` values add up, and whose others are maxima.
INLINE void join(real* totals, const real* more, int sums, int count) {
  UNROLL
  for (int slot = 0; slot < count; ++slot)
    totals[slot] = join_pair(totals[slot], more[slot], slot < sums);
}

/// `shared` has `count` slots.
INLINE void leave_totals(LOCAL real* shared, int thread, const real* totals, int count) {
  UNROLL
  for (int slot = 0; slot < count; ++slot) shared[slot * PITCH + thread] = totals[slot];
}

PHASE void join_slot(LOCAL real* shared, int slot, int sums, int count) {
  if (slot >= count) return;
  shared[slot * PITCH + kThreads] =
      slot < sums ? sum_of_threads(shared, slot, 0, 1) : max_of_threads(shared, slot);
}

/// Once every thread has left its totals, this makes each joined_total.
INLINE void join_left_totals(LOCAL real* shared, int sums, int count) {
  BARRIER();
  join_slot(shared, THREAD, sums, count);
  BARRIER();
}

INLINE real joined_total(LOCAL const real* shared, int slot) {
  return shared[slot * PITCH + kThreads];
}

/// Gives each thread the totals of all.
INLINE void join_threads(LOCAL real* shared, real* totals, int sums, int count) {
  leave_totals(shared, THREAD, totals, count);
  join_left_totals(shared, sums, count);
  UNROLL
  for (int slot = 0; slot < count; ++slot) totals[slot] = joined_total(shared, slot);
}

/// Copies the elements from `first` on, unchanged, into contiguous rows.
INLINE void copy_rows(GLOBAL const u8* first, Source x, i64 rows, i64 columns, GLOBAL u8* to,
                      int thread) {
  for (i64 row = 0; row < rows; ++row) {
    GLOBAL const u8* const from = first + row * x.row_stride;
    GLOBAL u8* const copy = to + row * columns * x.item_bytes;
    const bool is_plain =
        x.column_stride == x.item_bytes && (((size_t)from | (size_t)copy) & 15) == 0;
    const i64 vectors = is_plain ? columns * x.item_bytes / 16 : 0;
    for (i64 index = thread; index < vectors; index += kThreads)
      ((GLOBAL uint4*)copy)[index] = ((GLOBAL const uint4*)from)[index];
    for (i64 column = vectors * (16 / x.item_bytes) + thread; column < columns;
         column += kThreads) {
      store_bits(copy + column * x.item_bytes, x.item_bytes,
                 load_bits(from + column * x.column_stride, x.item_bytes));
    }
  }
}
