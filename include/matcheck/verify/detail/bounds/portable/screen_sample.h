// What recomputed samples say about a kernel. These tests only clear an element; one that they
// leave is judged in full by the host. See portable_rules.h for the dialect.

// NOLINTBEGIN(modernize-use-using, readability-identifier-naming): OpenCL C has only typedef.

/// The factors of a sum's allowance, for the sum of |partial sums| and for that of |terms|.
typedef struct {
  real partials;
  real terms;
  /// Of the terms: in the worst case, and for what happens before and after the sum.
  real worst;
  real outside;
} SummationUnits;

/// An element's allowance as factors of its sizes. ElementBound::sample_rules makes them.
typedef struct {
  real alpha;
  real beta;
  real depth;
  /// For storing the result, the product and the bias, and for underflow.
  real result_unit;
  real product_unit;
  real bias_unit;
  real underflow;
  SummationUnits summation;
  /// For summing the bias, and for offsets, as a factor of the norm of the row of A.
  real summed_bias_unit;
  real offset_unit;
  /// For 16-bit parts: of the peak, and at most of the terms. Both are 0 unless they are declared.
  real parts_of_peak;
  real parts_of_terms;
  /// The plan's noise model, and the largest offset of B.
  Sizes variance;
  real noise_underflow;
  real largest_offset;
} SampleRules;

/// An element, summed again no more precisely than a kernel does it. Sums are before alpha and
/// beta.
typedef struct {
  real got;
  real bias;
  real sum;
  real terms;
  /// A low estimate of the sum of |partial sums|.
  real partials;
  /// L2 norms: of the terms, of the row of A and of the column of B.
  real term_norm;
  real a_norm;
  real column_norm;
  /// The output at the sample before it.
  real neighbour;
} Sample;

/// Of some samples of one row: sums, and from `terms` on maxima.
typedef struct {
  /// Those that show a rounding of their own, and those of them whose terms cancel.
  real telling;
  real cancelling;
  /// Those beyond an eighth of the least allowance that they can have, beyond all of it, beyond the
  /// allowance of a usual sum, and beyond that of one in parts.
  real harmful;
  real unproven;
  real with_parts;
  real beyond_parts;
  /// Of the errors in standard deviations, and of the outputs.
  real squared_errors;
  real output_squares;
  real terms;
  real result;
  real bias;
  real error;
  real used_share;
  real a_norm;
  real column_norm;
} SampleTotals;

enum { kSampleSums = 8, kSampleValues = 15 };

// NOLINTEND(modernize-use-using, readability-identifier-naming)

/// Even two parts put about a third of all elements beyond one rounding of the result.
INLINE real enough_samples() { return 12; }

/// Noise counts as harmless only if every sample is this far inside its allowance, so that
/// recomputing whole rows would find nothing. Undeclared TF32 at K = 16,384 is at about 0.4.
INLINE real harmless_share() { return (real)0.125; }

/// An error of this share of the peak, which is at least the element's natural size, could as well
/// come from a missing product. No declared rounding makes it a pass.
INLINE real coarse_share() { return (real)0.5; }

/// Never more than the allowance of a sum with these magnitudes, before alpha.
INLINE real least_allowance(const SummationUnits* units, real terms, real partials) {
  const real running = units->partials * partials + units->terms * terms;
  return opaque(smaller(running, units->worst * terms) + units->outside * terms);
}

/// Few random walks have higher partial sums on average. The L2 norm of products of normal values
/// is 1.57 times their sum of |terms| over sqrt(K).
INLINE real usual_height(real sum, real terms, real per_root_depth) {
  return fabs(sum) + 3 * terms * per_root_depth;
}

INLINE truth do_terms_cancel(real sum, real terms, real depth) {
  const real ratio = 16;
  return ratio * fabs(sum) <= terms && depth >= ratio * ratio;
}

/// Whether samples show that a kernel keeps no parts of its sums in 16 bits.
INLINE truth are_parts_ruled_out(real telling, real with_parts, real tolerated) {
  return telling >= enough_samples() && with_parts <= tolerated;
}

/// How much noisier than the model a row's samples are, if they are harmless. The rms of n samples
/// has a relative deviation of 1 / sqrt(2 n); this allows for about three, as if there were 8 or
/// more.
INLINE real noise_gain_of(real squared_errors, real count) {
  const real slack = 1 + 2 / sqrt(larger(count, 8));
  const real noise = sqrt(squared_errors / count);
  return choose(is_finite(noise) && noise > slack, slack * noise, 1);
}

/// What the samples measured of 16-bit parts is in the model for those already.
INLINE real gain_beside_parts(real gain, real plain_noise, real noise_with_parts) {
  return larger(gain * plain_noise / noise_with_parts, 1);
}

INLINE real count_beyond(real error, real limit) {
  return choose(is_finite(limit) && error <= limit, 0, 1);
}

INLINE SampleTotals screen_sample(const SampleRules* rules, const Sample* sample) {
  const real alpha = fabs(rules->alpha);
  const real size = fabs(sample->sum);
  const real product = alpha * size;
  const real bias = fabs(rules->beta * sample->bias);
  const real expected = rules->alpha * sample->sum + rules->beta * sample->bias;
  const real result = fabs(expected);
  const real error = fabs(sample->got - expected);
  const real per_root_depth = 1 / sqrt(larger(rules->depth, 1));
  const real peak = larger(size, sample->terms * per_root_depth);
  const real offsets = alpha * rules->largest_offset * sample->a_norm;

  const real storage = rules->result_unit * result + rules->product_unit * product +
                       rules->bias_unit * bias + rules->underflow;
  const real most = alpha * coarse_share() * peak;
  const real others = rules->summed_bias_unit * bias + rules->offset_unit * offsets;
  // At each step, the forward or the reversed order holds at least half of the sum.
  const real partials = larger(sample->partials, rules->depth * size / 2);
  const real usual_partials =
      larger(partials, rules->depth * usual_height(size, sample->terms, per_root_depth) / 2);
  const real least =
      others + smaller(alpha * least_allowance(&rules->summation, sample->terms, partials), most);
  const real usual = alpha * least_allowance(&rules->summation, sample->terms, usual_partials);
  const real parts =
      alpha * smaller(rules->parts_of_peak * peak, rules->parts_of_terms * sample->terms);
  const Sizes sizes = {alpha * sample->term_norm, result, product, bias, product, offsets, 0};
  const real in_deviations = error / deviation(&rules->variance, rules->noise_underflow, &sizes);

  SampleTotals totals;
  // An exact result shows no rounding, and a repeated one nothing new.
  totals.telling = choose(error > 0 && sample->got != sample->neighbour, 1, 0);
  totals.cancelling = choose(do_terms_cancel(size, sample->terms, rules->depth), totals.telling, 0);
  totals.harmful = count_beyond(error, storage + harmless_share() * least);
  totals.unproven = count_beyond(error, storage + least);
  totals.with_parts = count_beyond(error, storage + others + smaller(usual, most));
  totals.beyond_parts = count_beyond(error, storage + others + smaller(usual + parts, most));
  totals.squared_errors = in_deviations * in_deviations;
  totals.output_squares = sample->got * sample->got;
  totals.terms = sample->terms;
  totals.result = result;
  totals.bias = bias;
  totals.error = error;
  totals.used_share = choose(error > storage, (error - storage) / (least + parts), 0);
  totals.a_norm = sample->a_norm;
  totals.column_norm = sample->column_norm;
  return totals;
}
