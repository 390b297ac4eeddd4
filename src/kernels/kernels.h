// The computations of src/device/runtime.h, which says what they write. See load.h for the dialect.
//
// Each kernel takes `x_base`, `y_base`, `out_base` and `launch`.

INLINE void sum_lines(GLOBAL const u8* x_base, GLOBAL const u8* y_base, GLOBAL u8* out_base,
                      Launch launch, int kind, LOCAL real* shared) {
  const int bands = bands_of(launch.width);
  const i64 tile_rows = kThreadRows * launch.row_threads;
  const i64 first_row = GROUP / bands * tile_rows;
  Tile tile;
  tile.row_count = (int)(launch.rows - first_row < tile_rows ? launch.rows - first_row : tile_rows);
  tile.row_threads = (int)launch.row_threads;
  tile.row_thread = THREAD % tile.row_threads;
  UNROLL
  for (int r = 0; r < kThreadRows; ++r)
    tile.rows[r] = element_at(x_base, launch.x, first_row + row_in_tile(&tile, r), 0);
  tile.x = launch.x;
  tile.first_column = 0;
  tile.end_column = launch.columns;
  tile.y_start = y_base + launch.y.offset;
  tile.y = launch.y;
  tile.groups = (int)launch.width;
  tile.band = (int)(GROUP % bands);
  tile.out = (GLOBAL real*)(out_base + launch.out.offset) + first_row;
  tile.row_step = 1;
  tile.line_step = launch.out.row_stride / (i64)sizeof(real);
  sum_tile(&tile, kind, shared);
}

KERNEL(project) {
  SHARED real shared[TILE_SLOTS * PITCH];
  sum_lines(x_base, y_base, out_base, launch, kProjects, shared);
}

KERNEL(apply) {
  SHARED real shared[TILE_SLOTS * PITCH];
  sum_lines(x_base, y_base, out_base, launch, kApplies, shared);
}

/// A work-group for each element.
KERNEL(dots) {
  SHARED real shared[4 * PITCH];
  real sum = 0;
  real terms = 0;
  real squares = 0;
  real partials = 0;
  for (i64 k = THREAD < kSumLanes ? THREAD : launch.columns; k < launch.columns; k += kSumLanes) {
    const real term = load_real(x_base, launch.x, GROUP / launch.width, k) *
                      load_real(y_base, launch.y, k, GROUP % launch.width);
    sum += term;
    terms += fabs(term);
    squares += term * term;
    partials += fabs(sum);
  }
  shared[THREAD] = sum;
  shared[PITCH + THREAD] = terms;
  shared[2 * PITCH + THREAD] = squares;
  shared[3 * PITCH + THREAD] = partials;
  BARRIER();
  if (THREAD < 4) put(out_base, launch.out, THREAD, GROUP, sum_of_threads(shared, THREAD, 0, 1));
}

KERNEL(gather) {
  const i64 index = GROUP * kThreads + THREAD;
  if (index >= launch.rows * launch.columns) return;
  GLOBAL const u8* const from =
      element_at(x_base, launch.x, index / launch.columns, index % launch.columns);
  const i64 bytes = launch.x.item_bytes * launch.width;
  for (i64 byte = 0; byte < bytes; ++byte)
    out_base[launch.out.offset + index * bytes + byte] = from[byte];
}

KERNEL(store) {
  if (THREAD != 0) return;
  const real value = *(GLOBAL const real*)element_at(x_base, launch.x, 0, 0);
  u64 bits =
      launch.out.item_bytes == sizeof(real) ? BITS_OF_REAL(value) : BITS_OF_FLOAT((float)value);
  if (launch.out.item_bytes > sizeof(real) && bits != 0) {
    // Widens to f64 on a device that has none.
    int exponent = 0;
    const u64 fraction = BITS_OF_FLOAT(frexp((float)value, &exponent)) & 0x7fffff;
    bits = (isfinite(value) ? (u64)(exponent + 1022) << 52 : (u64)0x7ff << 52) |
           (isfinite(value) ? fraction : bits & 0x7fffff) << 29;
  }
  store_bits(out_base + launch.out.offset, launch.out.item_bytes, bits);
}
