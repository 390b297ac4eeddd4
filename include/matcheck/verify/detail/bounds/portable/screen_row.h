// The test of one row's checksums. See portable_rules.h for the dialect.
//
// On Ascend a real is an array with all rows and groups, and src/ascend/rules.h gives the first few
// words their meaning. So no rule branches on the data: it uses `choose`.

// NOLINTBEGIN(modernize-use-using, readability-identifier-naming): OpenCL C has only typedef.

#ifndef MATCHECK_REAL_IS_ARRAY
typedef bool truth;
typedef int tally;

INLINE real choose(truth condition, real if_so, real if_not) { return condition ? if_so : if_not; }
INLINE tally one_if(truth condition) { return condition ? 1 : 0; }
INLINE real larger(real x, real y) { return x > y ? x : y; }
INLINE real smaller(real x, real y) { return x < y ? x : y; }
/// These finish a loop over the groups, which runs only once for arrays.
INLINE real largest_of_groups(real x) { return x; }
INLINE real sum_of_groups(real x) { return x; }
INLINE tally tally_of_groups(tally x) { return x; }
#endif

/// L2 norms over one group of one row, with the coefficients, after alpha and beta.
typedef struct {
  /// Of all terms a * b.
  real terms;
  real output;
  real product;
  real bias;
  /// The product's checksum itself.
  real checksum;
  /// Of the terms that offsets add, and of a requantised output's steps.
  real offsets;
  real steps;
} Sizes;

/// What all rows of a product share.
typedef struct {
  /// A residual's variance is the sum of each squared size times its factor here, plus the square
  /// of `underflow`.
  Sizes variance;
  real underflow;
  /// The threshold in standard deviations, and as a share of the signal from which it is blind.
  real sigmas;
  real blind_share;
  /// A signal up to `hidden_share * smallest_bias + hidden_floor` is lost in the output's rounding.
  real hidden_share;
  real hidden_floor;
  /// From the backend's sums to the output's units.
  real product_scale;
  real beta;
} ScreenParameters;

/// One row. Each array has a value for each group. Those of the bias are read only if beta is not
/// 0, and the steps only if they have a variance.
typedef struct {
  GLOBAL const real* output_sums;
  GLOBAL const real* output_norms;
  GLOBAL const real* product_sums;
  GLOBAL const real* bias_sums;
  GLOBAL const real* bias_norms;
  GLOBAL const real* step_norms;
  /// These three are in the output's units already.
  real terms;
  real offsets;
  real smallest_bias;
  /// The groups that have columns.
  int groups;
} RowSums;

typedef struct {
  /// The groups whose residual is beyond their threshold.
  tally excesses;
  /// 0 if a number is not finite, or a threshold too wide to tell a product from zeros.
  tally is_valid;
  /// The largest of any group.
  real threshold;
  real residual;
  real squared_share_of_threshold;
  real output_norm;
  real bias_norm;
  real step_norm;
  /// The likely norm of a group's products, from the inputs alone.
  real signal;
  /// The L2 norm of the whole row, with the coefficients.
  real row_norm;
} RowVerdict;

/// The largest values among the rows that were cleared, from which follows what their pass means.
typedef struct {
  /// This one is of all rows with a valid verdict.
  real reach;
  real residual;
  real squared_share_of_threshold;
  real output_norm;
  real bias_norm;
  real step_norm;
  real a_norm;
} RowMaxima;

// NOLINTEND(modernize-use-using, readability-identifier-naming)

/// Sizes are squared as multiples of the largest, which keeps the squares in range. One that still
/// underflows only lowers a threshold.
INLINE real scaled_square(real size, real inverse_unit) {
  const real ratio = opaque(size * inverse_unit);
  return ratio * ratio;
}

/// The standard deviation of one element's error.
INLINE real deviation(const Sizes* variance, real underflow, const Sizes* sizes) {
  const real unit =
      larger(larger(larger(sizes->terms, sizes->output), larger(sizes->product, sizes->bias)),
             larger(larger(sizes->offsets, sizes->steps), larger(underflow, smallest_normal())));
  const real inverse = opaque(1 / unit);
  return unit * sqrt(variance->terms * scaled_square(sizes->terms, inverse) +
                     variance->output * scaled_square(sizes->output, inverse) +
                     variance->product * scaled_square(sizes->product, inverse) +
                     variance->bias * scaled_square(sizes->bias, inverse) +
                     variance->checksum * scaled_square(sizes->checksum, inverse) +
                     variance->offsets * scaled_square(sizes->offsets, inverse) +
                     variance->steps * scaled_square(sizes->steps, inverse) +
                     scaled_square(underflow, inverse));
}

/// For integers: whether no step of a group's sums can have reached `limit`. The group has
/// `root_count` squared columns and coefficients of the norm `norm`; `products` bounds the partial
/// sums of its expected checksum, and `others` is the norm of its outputs plus that of its biases.
INLINE truth are_sums_exact(real limit, real root_count, real norm, real products, real others) {
  const real largest_byte = 255;
  return largest_byte * root_count * norm < limit && products + root_count * others < limit;
}

/// A row is clear if its verdict is valid and has no excess.
INLINE RowVerdict screen_row(const ScreenParameters* parameters, const RowSums* row) {
  const Sizes* const variance = &parameters->variance;
  const real beta = parameters->beta;
  const int has_extras = beta != 0 || variance->steps != 0 ? 1 : 0;
  RowVerdict verdict = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
  real checksum = 0;
  for (int g = 0; g < row->groups; ++g) {
    checksum = larger(checksum, fabs(row->product_sums[g]));
    verdict.output_norm = larger(verdict.output_norm, row->output_norms[g]);
  }
  for (int g = 0; has_extras != 0 && g < row->groups; ++g) {
    if (beta != 0) verdict.bias_norm = larger(verdict.bias_norm, fabs(beta * row->bias_norms[g]));
    if (variance->steps != 0) verdict.step_norm = larger(verdict.step_norm, row->step_norms[g]);
  }
  checksum = largest_of_groups(checksum);
  verdict.output_norm = largest_of_groups(verdict.output_norm);
  verdict.bias_norm = largest_of_groups(verdict.bias_norm);
  verdict.step_norm = largest_of_groups(verdict.step_norm);
  // With random signs, a checksum's mean square is the squared norm of the group's products. The
  // largest of a few checksums is about twice their rms. The terms' norm is the same quantity for
  // zero-mean data, and steadier.
  verdict.signal = larger(row->terms, fabs(opaque(parameters->product_scale * checksum)) / 2);
  const real unit = larger(larger(larger(verdict.signal, verdict.output_norm),
                                  larger(verdict.bias_norm, verdict.step_norm)),
                           larger(larger(row->offsets, parameters->underflow), smallest_normal()));
  const real inverse_unit = opaque(1 / unit);
  const real shared_variance =
      variance->terms * scaled_square(row->terms, inverse_unit) +
      variance->offsets * scaled_square(row->offsets, inverse_unit) +
      (scaled_square(parameters->underflow, inverse_unit) + smallest_normal());
  const real squared_sigmas = parameters->sigmas * parameters->sigmas;
  // Without a bias, the product is the output.
  const real output_variance = variance->output + (beta != 0 ? 0 : variance->product);

  // A NaN or an infinity anywhere reaches this sum, whatever the comparisons make of it.
  real evidence = 0;
  real squares = 0;
  for (int g = 0; g < row->groups; ++g) {
    const real output = row->output_norms[g];
    const real squared_output = scaled_square(output, inverse_unit);
    real expected = opaque(parameters->product_scale * row->product_sums[g]);
    real total = shared_variance + variance->checksum * scaled_square(expected, inverse_unit) +
                 output_variance * squared_output;
    if (has_extras != 0) {
      if (variance->steps != 0)
        total += variance->steps * scaled_square(row->step_norms[g], inverse_unit);
      if (beta != 0) {
        const real bias = fabs(beta * row->bias_norms[g]);
        expected = opaque(expected + beta * row->bias_sums[g]);
        total += variance->bias * scaled_square(bias, inverse_unit);
        // The product is output - bias, so its norm lies between these.
        const real product = larger(fabs(output - bias), smaller(verdict.signal, output + bias));
        total += variance->product * scaled_square(product, inverse_unit);
      }
    }
    const real squared_residual =
        scaled_square(opaque(row->output_sums[g] - expected), inverse_unit);
    const real squared_share = squared_residual / total;
    verdict.excesses += one_if(squared_share > squared_sigmas);
    verdict.threshold = larger(verdict.threshold, total);
    verdict.residual = larger(verdict.residual, squared_residual);
    verdict.squared_share_of_threshold = larger(verdict.squared_share_of_threshold, squared_share);
    evidence += squared_residual + total;
    squares += squared_output;
  }
  verdict.excesses = tally_of_groups(verdict.excesses);
  verdict.squared_share_of_threshold =
      largest_of_groups(verdict.squared_share_of_threshold) / squared_sigmas;
  verdict.threshold = unit * sqrt(squared_sigmas * largest_of_groups(verdict.threshold));
  verdict.residual = unit * sqrt(largest_of_groups(verdict.residual));
  verdict.row_norm = unit * sqrt(sum_of_groups(squares));
  const truth can_show =
      verdict.signal > parameters->hidden_share * row->smallest_bias + parameters->hidden_floor;
  const truth is_blind = verdict.threshold > parameters->blind_share * verdict.signal && can_show;
  verdict.is_valid = one_if(is_finite(sum_of_groups(evidence) + unit) && !is_blind);
  return verdict;
}

/// If a suspect proves right, an error that cancels its residual could still have cleared it. A
/// changed element also changes how our own sum rounds, by `own_noise` of the output's norm.
INLINE void add_valid_row(RowMaxima* maxima, const RowVerdict* verdict, real own_noise) {
  maxima->reach = larger(verdict->threshold + verdict->residual + own_noise * verdict->output_norm,
                         maxima->reach);
}

INLINE void add_cleared_row(RowMaxima* maxima, const RowVerdict* verdict, real a_norm) {
  maxima->residual = larger(verdict->residual, maxima->residual);
  maxima->squared_share_of_threshold =
      larger(verdict->squared_share_of_threshold, maxima->squared_share_of_threshold);
  maxima->output_norm = larger(verdict->output_norm, maxima->output_norm);
  maxima->bias_norm = larger(verdict->bias_norm, maxima->bias_norm);
  maxima->step_norm = larger(verdict->step_norm, maxima->step_norm);
  maxima->a_norm = larger(a_norm, maxima->a_norm);
}
