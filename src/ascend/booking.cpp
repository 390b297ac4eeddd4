#include "ascend/booking.h"

namespace matcheck::detail::cann {
namespace {

/// As [1, count].
Real flattened(Program& program, const Real& x, const Shape& shape) {
  return Real(program.reshaped(expanded(x.in(program), shape), {1, element_count(shape)}));
}

rules::ScreenTotals join_rows(Program& program, const rules::ScreenTotals& of_rows,
                              const Shape& shape) {
  auto totals = fields_of(of_rows);
  for (int index = 0; Real & total : totals) {
    if (index++ < rules::kScreenSums) {
      total = sum_along(flattened(program, total, shape), 1);
    } else if (!total.is_constant()) {
      total = largest_along(flattened(program, total, total.shape), 1);
    }
  }
  return std::bit_cast<rules::ScreenTotals>(totals);
}

/// Which row goes to each slot that this call may write.
struct Placement {
  /// [slots, 1]. The other slots keep what they hold.
  Flag is_new;
  /// [slots], counted through the job's part. Even an unused one is a row.
  Integer rows;
};

Placement place_suspects(Program& program, const Real& is_suspect, const Real& suspects,
                         const Integer& held, std::int64_t capacity) {
  const std::int64_t rows = is_suspect.shape[1];
  const std::int64_t most = std::min(capacity, rows);
  const Real earliness = rows - Real(program.count_to(DType::kF32, rows));
  const Array first = without_axis(program.rank(is_suspect * earliness, most).places, 0);
  if (held.is(0)) return {true, Integer(first)};
  const Real order = Real(program.count_to(DType::kF32, capacity)) - to_real(held);
  return {split(order >= 0 && order < without_axis(suspects, 0), 0, 1),
          Integer(program.select(first, 0, to_integer(smaller(larger(order, 0), most - 1))))};
}

void write_slots(Program& program, const Placement& placement, const Array& all,
                 const Array& values) {
  const Array slots = cut(all, 0, 0, placement.rows.shape[0]);
  program.write(
      slots, placement.is_new.is(true) ? values : program.where(placement.is_new, values, slots));
}

/// `products` and `rows` are those of the slots.
void copy_rows(Program& program, const Placement& placement, const Matrix& ring, const Array& x,
               const Integer& products, const Integer& rows) {
  if (ring.rows * ring.columns == 0) return;
  const Integer places = (x.shape[0] > 1 ? products * x.shape[1] : 0) + (x.shape[1] > 1 ? rows : 0);
  const Array lines = x.shape[0] == 1 ? without_axis(x, 0)
                                      : program.reshaped(x, {x.shape[0] * x.shape[1], x.shape[2]});
  write_slots(program, placement, without_axis(array_of(program, ring), 0),
              places.is_constant() ? lines : program.select(lines, 0, places));
}

void write_totals(Program& program, const ScreenJob& job, Address place,
                  const rules::ScreenTotals& totals) {
  const Real booked(program.external(place, DType::kF32, {int{rules::kScreenValues}, 1}));
  const Real fresh = stacked<float>(program, fields_of(totals), 1);
  if (!job.accumulates) return program.write(booked, fresh);
  const Real index(split(program.count_to(DType::kF32, rules::kScreenValues), 0, 1));
  program.write(booked,
                choose(index < int{rules::kScreenSums}, booked + fresh, larger(booked, fresh)));
}

}  // namespace

void book(Program& program, const ScreenJob& job, const ScreenTest& test, const ChosenRows& chosen,
          const JobArrays& arrays, const rules::ScreenTotals& of_rows) {
  constexpr std::int64_t kCounts = sizeof(LedgerCounts) / sizeof(std::int64_t);
  constexpr std::int64_t kSlotValues = sizeof(RingSlot) / sizeof(std::int64_t);
  const Shape shape = {job.part.products, 1, job.part.rows};
  const rules::ScreenTotals totals = join_rows(program, of_rows, shape);
  const Integer suspects = to_integer(totals.suspects);
  Address entry = Address::of(test.entry);
  const Integer booked(program.external(entry, DType::kI64, {kCounts, 1}));
  std::array<Integer, kCounts> fields;
  for (std::int64_t index = 0; index < kCounts && job.accumulates; ++index)
    fields.begin()[index] = without_axis(cut(booked, 0, index, 1), 0);
  const auto earlier = std::bit_cast<rules::LedgerCounts>(fields);

  const Ring& ring = test.ring;
  if (ring.capacity() > 0) {
    const Placement placement = place_suspects(program, flattened(program, of_rows.suspects, shape),
                                               totals.suspects, earlier.held, ring.capacity());
    const Integer products = job.part.products > 1 ? placement.rows / job.part.rows : 0;
    const Integer rows = placement.rows - products * job.part.rows;
    const rules::RingSlot slot = {earlier.calls, suspects, job.tag, chosen.position(products, rows),
                                  job.part.first_product + products};
    write_slots(
        program, placement,
        program.external(Address::of(ring.slots), DType::kI64, {ring.capacity(), kSlotValues}),
        swapped(stacked<std::int64_t>(program, fields_of<Integer>(slot), placement.rows.shape[0]),
                0, 1));
    copy_rows(program, placement, ring.a, arrays.a, products, rows);
    copy_rows(program, placement, ring.c, arrays.c, products, rows);
    if (arrays.bias) copy_rows(program, placement, ring.bias, *arrays.bias, products, rows);
  }

  // This comes last, because the choice of rows and the ring read the entry.
  const rules::LedgerCounts added = {
      1, to_integer(smaller(totals.suspects, 1)), suspects, job.unchecked,
      to_integer(smaller(totals.suspects, ring.capacity() - to_real(earlier.held)))};
  const Integer counts = stacked<std::int64_t>(program, fields_of<Integer>(added), 1);
  program.write(booked, job.accumulates ? booked + counts : counts);
  entry.offset_bytes += std::int64_t{sizeof(LedgerCounts)};
  write_totals(program, job, entry, totals);
}

}  // namespace matcheck::detail::cann
