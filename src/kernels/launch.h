// The arguments of every kernel. This file is C++, CUDA and OpenCL C at once; whoever includes it
// defines `i64` and `u64` first.

// NOLINTBEGIN(modernize-use-using, readability-identifier-naming): OpenCL C has only typedef.

enum {
  /// The threads of a work-group. Every OpenCL GPU has as many.
  kThreads = 64,
  /// A thread of `project` and `apply` takes this many rows, and so loads each coefficient once for
  /// all.
  kThreadRows = 4,
  /// It takes this many adjacent elements of each: 16 bytes of a 16-bit type, and one per group.
  kChunk = 8,
  /// The partial sums of `dots`: a multiple of 16 and of 3, so that periodic terms show in them.
  kSumLanes = 48,
  /// OpenCL has no addresses, so a launch takes this many buffers. Every device allows twice that.
  kBuffers = 64,
  /// The lines that `difference` writes with a tolerance, and without.
  kDifferenceSlots = 10,
  kPlainDifferenceSlots = 8,
  /// kMostBiasPlaces.
  kMostPlaces = 8,
};

/// DType's values.
enum {
  kCodeF64,
  kCodeF32,
  kCodeF16,
  kCodeBF16,
  kCodeE4M3,
  kCodeE5M2,
  kCodeI8,
  kCodeU8,
  kCodeI16,
  kCodeI32,
  kCodeI64,
  kCodeBool,
  kCodeE4M3Fnuz = 14,
  kCodeE5M2Fnuz,
};

/// Distances are in bytes. A complex matrix has the dtype and the size of its parts.
typedef struct {
  i64 offset;
  i64 row_stride;
  i64 column_stride;
  int dtype;
  int item_bytes;
} Source;

typedef struct {
  Source x;
  Source y;
  Source out;
  i64 rows;
  i64 columns;
  /// The groups of `project` and `apply`, the columns of `y` in `dots`, the parts of an element in
  /// `difference`.
  i64 width;
  /// How many threads of a work-group lie across rows: 1, unless the columns are contiguous or few.
  i64 row_threads;
  /// `difference` and `magnitudes` cut each row into this many segments, of this many columns.
  i64 segments;
  i64 segment_columns;
  /// For `difference`, as bits of the kernel's `real`. The tolerances are narrowed, then widened.
  u64 rtol[2];
  u64 atol[2];
  u64 output_mask;
  u64 reference_mask;
  /// Those of LastPlace.
  u64 lowest;
  u64 highest;
  u64 per_power;
} Launch;

// NOLINTEND(modernize-use-using, readability-identifier-naming)
