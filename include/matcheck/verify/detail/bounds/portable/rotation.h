// The rows that a check takes if it takes only a share. See portable_rules.h for the dialect.

// NOLINTBEGIN(modernize-use-using, readability-identifier-naming): OpenCL C has only typedef.

/// `count` indices below `extent`, `step` apart and wrapping around. Each turn goes on where the
/// last one ended, and the step shares no factor with the extent, so none comes twice before all
/// have come.
typedef struct {
  i64 extent;
  i64 count;
  i64 step;
} Rotation;

/// The same rows of each of some products.
typedef struct {
  Rotation rows;
  Rotation products;
  u64 turn;
} RowChoice;

// NOLINTEND(modernize-use-using, readability-identifier-naming)

INLINE i64 rotated(Rotation rotation, u64 turn, i64 index) {
  if (rotation.count == rotation.extent) return index;
  const u64 extent = (u64)rotation.extent;
  const u64 first = turn % extent * ((u64)(rotation.count * rotation.step) % extent) % extent;
  return (i64)((first + (u64)(index * rotation.step)) % extent);
}

INLINE i64 chosen_row(RowChoice choice, i64 index) {
  return rotated(choice.rows, choice.turn, index);
}

/// Products keep their turn until all their rows have had one.
INLINE i64 chosen_product(RowChoice choice, i64 index) {
  if (choice.products.count == choice.products.extent) return index;
  const i64 turns = (choice.rows.extent + choice.rows.count - 1) / choice.rows.count;
  return rotated(choice.products, choice.turn / (u64)turns, index);
}
