// What the kernels of the screen are told. Many products share a launch, so their descriptions lie
// in device memory: in one block, the `plan`, to which a plain i64 is an offset. See load.h for the
// dialect; the host includes this file too.

// NOLINTBEGIN(modernize-use-using, readability-identifier-naming): OpenCL C has only typedef.

enum {
  kBatchAxes = 6,
  /// The rounds of the search for a median, and the ranges that each tells apart. That finds it to
  /// 0.3% if sizes span all of a float.
  kMedianRounds = 4,
  kMedianRanges = 16,
};

/// The shape of a pass on tensor cores.
enum {
  kTensorCoreRowThreads = 8,
  /// The columns that a work-group takes at once.
  kTensorCoreTurn = 128,
  /// From this K on its sums are no noisier than the sequential ones that NoiseModel assumes. In
  /// squared roundings of the terms' norm those have K / 2. Ours have 3 from the table's last bit,
  /// up to 4 from each of an instruction's eight truncations, and K / 12 from adding up outside.
  /// Terms of one sign drift instead: seven may each lose 0.36 units of the sum, and the sum 0.72,
  /// which is within the model's sqrt(0.18 K / 3) from K = 175.
  kTensorCoreDepth = 256,
};

/// The kinds of tile. Their lines are those of src/device/runtime.h.
enum { kProjects, kApplies, kMultiplies };
/// The lines of kMultiplies, whose x holds columns of B, and whose y is a row of A.
enum { kSum, kTerms, kSquares, kPartials, kSquaresOfX, kSquaresOfY, kSampleLines };

/// The passes of a task. The last two are over an unprepared B.
enum { kOverA, kOverC, kOverBias, kOverSamples, kOverWholeRows, kOverB, kPasses };

/// Where a device has addresses, the offset is one.
typedef struct {
  i64 buffer;
  i64 offset;
} Place;

typedef struct {
  i64 first;
  i64 count;
  i64 step;
} Series;

/// A matrix for each product: by the product's place in the batch, or among those of the task.
typedef struct {
  i64 buffer;
  Source first;
  i64 batch_strides[kBatchAxes];
  i64 task_stride;
} Stack;

/// Sums along the rows of x, each in `parts` runs of columns so that one row can fill the device.
typedef struct {
  Stack x;
  Stack y;
  i64 kind;
  i64 products;
  /// 0 if there is no such pass.
  i64 rows;
  i64 columns;
  /// Whether the rows are the task's chosen ones.
  i64 takes_chosen_rows;
  /// Each has kThreadRows * row_threads rows.
  i64 tiles;
  i64 parts;
  i64 part_columns;
  i64 row_threads;
  /// Only for a runtime that has them, whose kernel is in src/cuda/tensor_core_tiles.h.
  i64 uses_tensor_cores;
  /// kMultiplies repeats for this many chosen rows of A: in each panel those of the first series,
  /// and in the last panel those of the second. The rows of x are these columns of the output.
  i64 repeats;
  i64 panel_rows;
  Series sampled_rows[2];
  Series output_columns;
  /// The steps count reals. Each product has `repeats` units of results.
  Place out;
  i64 unit_step;
  i64 part_step;
  i64 row_step;
  i64 line_step;
  /// A SampleTotals for each unit.
  Place sample_totals;
} Pass;

/// A ScreenTest.
typedef struct {
  i64 rules;
  Place entry;
  Place slots;
  i64 capacity;
  /// Of rows of A, C and the bias, as far as `copied` goes.
  Place copies[3];
  i64 copied;
  /// Workspace: for each row its joined sums and a flag, and for each kThreads rows their totals.
  Place joined;
  Place is_suspect;
  Place totals;
} Test;

/// A ScreenJob.
typedef struct {
  RowChoice choice;
  i64 first_row;
  i64 rows;
  i64 first_product;
  i64 products;
  /// From the last axis to the first.
  i64 batch[kBatchAxes];
  i64 groups;
  i64 has_bias;
  i64 is_exhaustive;
  i64 tests_whole_rows;
  i64 accumulates;
  i64 rotates;
  i64 tag;
  i64 unchecked;
  /// For an unprepared B. Each product's results are `derived_stride` bytes further.
  i64 derives;
  i64 damps;
  i64 undamped;
  i64 derived_stride;
  Place measures;
  Place kept_sentinels;
  i64 keeps_sentinels;
  Pass passes[kPasses];
  Test tests[2];
} Task;

/// The work-groups from `first_group` up to the next item's work on one pass or test of a task.
typedef struct {
  i64 first_group;
  i64 task;
  i64 index;
} Item;

// NOLINTEND(modernize-use-using, readability-identifier-naming)
