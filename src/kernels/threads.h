// What the threads of a work-group do together. See load.h for the dialect.
//
// There are no atomics and every order of summation is fixed, so the same launch always gives the
// same bits.

/// One more than the threads, so that those who sum different values use different banks.
#define PITCH (kThreads + 1)

INLINE void put(GLOBAL u8* base, Source out, i64 line, i64 column, real value) {
  ((GLOBAL real*)(base + (out.offset + line * out.row_stride)))[column] = value;
}

/// What the threads `first`, `first + step` and so on have left in a slot of shared memory.
INLINE real sum_of_threads(LOCAL const real* shared, int slot, int first, int step) {
  real total = 0;
  for (int thread = first; thread < kThreads; thread += step)
    total += shared[slot * PITCH + thread];
  return total;
}

/// Of values that are not negative.
INLINE real max_of_threads(LOCAL const real* shared, int slot) {
  real largest = 0;
  for (int thread = 0; thread < kThreads; ++thread)
    largest = fmax(largest, shared[slot * PITCH + thread]);
  return largest;
}

/// Totals are arrays whose first `sums` values add up, and whose others are maxima.
INLINE void join(real* totals, const real* more, int sums, int count) {
  UNROLL
  for (int slot = 0; slot < count; ++slot)
    totals[slot] = slot < sums ? totals[slot] + more[slot] : fmax(totals[slot], more[slot]);
}

/// Gives each thread the totals of all. `shared` has `count` slots.
INLINE void join_threads(LOCAL real* shared, real* totals, int sums, int count) {
  UNROLL
  for (int slot = 0; slot < count; ++slot) shared[slot * PITCH + THREAD] = totals[slot];
  BARRIER();
  if (THREAD < count) {
    shared[THREAD * PITCH + kThreads] =
        THREAD < sums ? sum_of_threads(shared, THREAD, 0, 1) : max_of_threads(shared, THREAD);
  }
  BARRIER();
  UNROLL
  for (int slot = 0; slot < count; ++slot) totals[slot] = shared[slot * PITCH + kThreads];
}

/// Copies the elements from `first` on, unchanged, into contiguous rows.
INLINE void copy_rows(GLOBAL const u8* first, Source x, i64 rows, i64 columns, GLOBAL u8* to) {
  for (i64 row = 0; row < rows; ++row) {
    for (i64 column = THREAD; column < columns; column += kThreads) {
      store_bits(to + (row * columns + column) * x.item_bytes, x.item_bytes,
                 load_bits(first + row * x.row_stride + column * x.column_stride, x.item_bytes));
    }
  }
}
