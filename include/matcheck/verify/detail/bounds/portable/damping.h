// How much to tone down a column that would drown the others in its group. See portable_rules.h for
// the dialect.

/// Up to twice the median a column costs its group little. Halving one until it is below this many
/// medians leaves it there on average, and ordinary data stays untouched.
INLINE real damping_ceiling(real median) { return (real)2.83 * median; }

/// A power of two, which keeps different coefficients apart. `size` must exceed the ceiling.
INLINE real damping_factor(real size, real ceiling, real smallest) {
  return ldexp((real)1, ilogb(larger(ceiling / size, smallest)));
}

/// A column's size with its entry of the bias, which `factor` puts in the units of a norm of B. An
/// entry at or below `mask_ceiling` is a mask, and does not count.
INLINE real size_with_bias(real norm, real bias, real factor, real mask_ceiling) {
  const truth counts = is_finite(norm) && is_finite(bias) && bias > mask_ceiling;
  return choose(counts, larger(fabs(bias * factor), norm), norm);
}
