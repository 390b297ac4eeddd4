// What a device's screen is told, and what it writes down. Structs of reals hold nothing else, so
// the host converts them as arrays. See portable_rules.h for the dialect.

// NOLINTBEGIN(modernize-use-using, readability-identifier-naming): OpenCL C has only typedef.

/// Of one B and its coefficients, as in Coefficients.
typedef struct {
  real smallest;
  real norm;
  real column_norm;
  real checksum_norm;
  /// 0 if the squares of a table that the device derived have left its range.
  real is_in_range;
} Measures;

/// One noise model.
typedef struct {
  ScreenParameters parameters;
  /// As in NoiseModel.
  real relative;
  real projection_noise;
} RowRules;

typedef struct {
  RowRules plain;
  /// For a kernel whose samples do not rule out 16-bit parts.
  RowRules with_parts;
  /// 0 if suspects cannot be recomputed. The rules are then as wide as they may need to be, and
  /// samples do not move them.
  real recomputes;
  SampleRules samples;
  /// The sums of squares that a real holds accurately.
  real lowest_squares;
  real highest_squares;
  /// Of prepared weights.
  Measures measures;
  /// What offsets add to a group's terms, as a factor of the norm of a row of A.
  real offsets;
  /// For integers, as in are_sums_exact; otherwise the limit is 0.
  real exact_limit;
  real root_count;
  real largest_norm;
  /// For damping. The factor is still to be divided by the rms of a row of A.
  real smallest_factor;
  real bias_factor;
  real mask_ceiling;
} ScreenRules;

/// Of the rows that were screened: sums, and from `rows` on maxima.
typedef struct {
  real suspects;
  real cleared;
  /// The cleared rows' mean squares, times output_scale().
  real output_squares;
  /// Where every element was recomputed, norms are of single elements.
  RowMaxima rows;
  real terms;
  /// How much an error raises its own threshold.
  real own_share;
  real inverse_smallest;
  real column_norm;
  /// The weakest evidence about parts: samples that show them, and those lacking for a judgement.
  real with_parts;
  real lacking_telling;
  real lacking_cancelling;
} ScreenTotals;

enum { kScreenSums = 3, kScreenValues = 17 };

/// The start of an entry of a ledger. Its ScreenTotals follow.
typedef struct {
  i64 calls;
  i64 suspect_calls;
  i64 suspect_rows;
  /// The sum of the calls' ScreenJob::unchecked.
  i64 unchecked;
  /// The ring's slots in use.
  i64 held;
} LedgerCounts;

/// A suspect row in a ring.
typedef struct {
  /// The entry's `calls` before the row's call, and that call's suspect rows and ScreenJob::tag.
  i64 call;
  i64 suspects;
  i64 tag;
  /// Counted through all products, and the product's place among the chosen ones.
  i64 row;
  i64 chosen_product;
} RingSlot;

// NOLINTEND(modernize-use-using, readability-identifier-naming)

/// Keeps the sum of 2^31 rows' squares within a float, and each of them normal.
INLINE real output_scale() { return (real)0x1p-24F; }
