#include "device/screen_launches.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "device/workspace.h"
#include "matcheck/core/detail/encode.h"

namespace matcheck::detail {
namespace {

static_assert(kernels::kBatchAxes == kMaxRank - 2 &&
              sizeof(SampleTotals) == kSampleValues * sizeof(double));

/// A product's own rows should make about this many work-groups: 8 for each of an H100's 132
/// multiprocessors. It depends on nothing else in the launch, so its sums do not either.
constexpr std::int64_t kWantedGroups = 1024;
/// A work-group takes about as long to start and to finish as for this many turns of its threads.
constexpr std::int64_t kPartTurns = 4;
constexpr std::int64_t kPartColumns = kPartTurns * kernels::kThreads * kernels::kChunk;
constexpr std::int64_t kTensorCorePartColumns = kPartTurns * kernels::kTensorCoreTurn;
static_assert(kPartColumns % kMaxGroups == 0);

kernels::Series series_of(const Spread& spread) {
  return {spread.first, spread.count, spread.step};
}

BatchedMatrix columns_of(BatchedMatrix b, const Spread& columns) {
  b.first = columns.columns_of(b.first).transposed();
  return b;
}

std::int64_t lines_of(int kind, std::int64_t groups) {
  if (kind == kernels::kMultiplies) return kernels::kSampleLines;
  return kind == kernels::kApplies ? groups + kApplyLines
                                   : ProjectLines(static_cast<int>(groups)).count;
}

/// A few rows gain nothing: one thread takes them all, and so loads the table only once anyway.
bool suits_tensor_cores(const kernels::Pass& pass) {
  const kernels::Source& a = pass.x.first;
  std::int64_t addresses = a.offset | a.row_stride;
  for (const std::int64_t stride : pass.x.batch_strides) addresses |= stride;
  return pass.kind == kernels::kApplies &&
         (a.dtype == kernels::kCodeBF16 || a.dtype == kernels::kCodeF16) &&
         a.column_stride == a.item_bytes && addresses % 16 == 0 &&
         pass.rows > kernels::kThreadRows && pass.columns >= kernels::kTensorCoreDepth;
}

}  // namespace

bool ScreenLaunches::has_room() const noexcept {
  // Four tensors, the checksums, two entries with their rings, and a workspace that grows.
  constexpr std::size_t kMostOfAJob = 24;
  return buffers_.size() + kMostOfAJob <= kernels::kBuffers;
}

kernels::Place ScreenLaunches::place_of(Address address) {
  if (has_addresses_)
    return {0, reinterpret_cast<std::intptr_t>(address.base) + address.offset_bytes};
  // An empty tensor may have no memory at all.
  if (address.base == nullptr) return {};
  const auto known = std::find(buffers_.begin(), buffers_.end(), address.base);
  const std::int64_t index = known - buffers_.begin();
  if (known == buffers_.end()) buffers_.push_back(address.base);
  return {index, address.offset_bytes};
}

kernels::Place ScreenLaunches::take(std::int64_t count, std::int64_t item_bytes) {
  const Result<Address> address = status_.ok() ? workspace_.take(count * item_bytes) : status_;
  status_ = address.status();
  return place_of(*address);
}

kernels::Stack ScreenLaunches::stack_of(const BatchedMatrix& x, std::int64_t task_stride) {
  const kernels::Place place = place_of(Address::of(x.first));
  kernels::Stack stack = {place.buffer, source_of(x.first), {}, task_stride};
  stack.first.offset = place.offset;
  std::reverse_copy(x.batch_strides_bytes.begin(), x.batch_strides_bytes.end(),
                    stack.batch_strides);
  return stack;
}

std::int64_t ScreenLaunches::append(const void* data, std::int64_t bytes) {
  const std::int64_t offset = std::ssize(plan_);
  plan_.resize(static_cast<std::size_t>(offset + round_up(bytes, 16)));
  if (bytes > 0) std::memcpy(plan_.data() + offset, data, static_cast<std::size_t>(bytes));
  return offset;
}

std::int64_t ScreenLaunches::append_rules(const ScreenRules& rules) {
  const auto values = std::bit_cast<std::array<double, sizeof(rules) / sizeof(double)>>(rules);
  std::array<std::byte, sizeof(rules)> bytes = {};
  std::int64_t size = 0;
  for (const double value : values) {
    encode(dtype_, value, bytes.data() + size);
    size += size_bytes(dtype_);
  }
  return append(bytes.data(), size);
}

void ScreenLaunches::add_item(Stage stage, int index, std::int64_t groups) {
  if (groups == 0) return;
  Items& list = stages_[stage];
  list.items.push_back({list.groups, task_offset_, index});
  list.groups += groups;
}

/// The pass has its stacks already. Its results go to the workspace, unless they have steps too.
void ScreenLaunches::add_pass(Stage stage, int index, int kind, std::int64_t products,
                              const Matrix& x, bool may_split) {
  kernels::Pass& pass = task_.passes[index];
  pass.kind = kind;
  pass.products = products;
  pass.rows = x.rows;
  pass.columns = x.columns;
  const bool uses_tensor_cores =
      has_tensor_cores_ && dtype_ == DType::kF32 && suits_tensor_cores(pass);
  pass.uses_tensor_cores = uses_tensor_cores ? 1 : 0;
  pass.row_threads =
      uses_tensor_cores ? std::int64_t{kernels::kTensorCoreRowThreads} : row_threads_for(x);
  const bool multiplies = kind == kernels::kMultiplies;
  if (!multiplies) pass.repeats = 1;
  pass.tiles = ceil_div(x.rows, kernels::kThreadRows * pass.row_threads);
  const std::int64_t groups =
      products * pass.tiles * (multiplies ? pass.repeats : ceil_div(task_.groups, kernels::kChunk));
  if (groups == 0) return;
  const std::int64_t parts = may_split ? ceil_div(kWantedGroups, groups) : 1;
  pass.part_columns = round_up(ceil_div(std::max<std::int64_t>(x.columns, 1), parts),
                               uses_tensor_cores ? kTensorCorePartColumns : kPartColumns);
  pass.parts = std::max<std::int64_t>(ceil_div(x.columns, pass.part_columns), 1);
  add_item(stage, index, groups * pass.parts);
  if (pass.line_step != 0) return;
  pass.line_step = 1;
  pass.row_step = lines_of(kind, task_.groups);
  pass.part_step = x.rows * pass.row_step;
  pass.unit_step = pass.parts * pass.part_step;
  pass.out = take(products * pass.repeats * pass.unit_step, size_bytes(dtype_));
}

/// Multiplies some rows of A by `columns`, which are those of B as rows.
void ScreenLaunches::add_samples(Stage stage, int index, const ScreenJob& job,
                                 const BatchedMatrix& columns, std::int64_t products,
                                 const Spread& output_columns) {
  if (output_columns.count == 0) return;
  const std::int64_t rows = job.part.rows;
  const bool is_whole = index == kernels::kOverWholeRows;
  const bool is_exhaustive = job.kind == ScreenJob::Kind::kExhaustive;
  const auto sampled = [&](std::int64_t count) -> Spread {
    if (is_whole) return usual_whole_rows(job.tests_whole_rows ? count : 1);
    return is_exhaustive ? Spread{0, count, 1} : sampled_rows(count);
  };
  kernels::Pass& pass = task_.passes[index];
  pass.x = stack_of(columns);
  pass.y = stack_of(job.problem.a);
  pass.panel_rows = is_whole        ? rows
                    : is_exhaustive ? std::int64_t{kernels::kThreads}
                                    : Panel::kMaxRows;
  const std::int64_t full_panels = (rows - 1) / pass.panel_rows;
  pass.sampled_rows[0] = series_of(sampled(std::min(rows, pass.panel_rows)));
  pass.sampled_rows[1] = series_of(sampled(rows - full_panels * pass.panel_rows));
  pass.repeats = full_panels * pass.sampled_rows[0].count + pass.sampled_rows[1].count;
  pass.output_columns = series_of(output_columns);
  add_pass(stage, index, kernels::kMultiplies, products, columns.first, /*may_split=*/!is_whole);
  if (is_whole && !job.tests_whole_rows) return;
  pass.sample_totals = take(products * pass.repeats * kSampleValues, size_bytes(dtype_));
  add_item(kWeigh, index, products * pass.repeats);
}

DeviceChecksums ScreenLaunches::add_derivation(const ScreenJob& job) {
  const BatchedMatrix& b = job.problem.b;
  const std::int64_t n = b.first.columns;
  const std::int64_t matrices = job.shares_b() ? 1 : job.part.products;
  Matrix memory = job.kept;
  if (!job.keeps_derived) {
    const Result<Address> address = workspace_.take(matrices * job.derived_bytes());
    if (!address) status_ = address.status();
    memory = {address->base, address->offset_bytes};
  }
  const DerivedChecksums derived =
      job.derived(memory, job.keeps_derived ? job.part.first_product : 0);
  task_.derives = 1;
  task_.damps = job.damps ? 1 : 0;
  task_.undamped = append(job.coefficients, derived.coefficients.row_stride_bytes);
  task_.derived_stride = job.shares_b() ? 0 : job.derived_bytes();
  task_.measures = place_of(Address::of(derived.measures));
  task_.kept_sentinels = place_of(Address::of(derived.sentinels));
  task_.keeps_sentinels = derived.sentinels.columns;

  if (is_float(b.first.dtype) && b.first.rows > 0)
    add_samples(kMeasureB, kernels::kOverWholeRows, job, columns_of(b, {0, n}), matrices, {0, n});
  add_item(kDamp, 0, matrices);
  kernels::Pass& pass = task_.passes[kernels::kOverB];
  pass.x = stack_of(b);
  pass.y = stack_of({derived.coefficients}, task_.derived_stride);
  pass.out = place_of(Address::of(derived.table));
  pass.row_step = 1;
  pass.line_step = derived.table.row_stride_bytes / size_bytes(dtype_);
  pass.unit_step = task_.derived_stride / size_bytes(dtype_);
  add_pass(kProjectB, kernels::kOverB, kernels::kProjects, matrices, b.first, /*may_split=*/false);
  add_item(kTabulate, 0, matrices);
  return derived;
}

void ScreenLaunches::add_row_sums(const ScreenJob& job, const DeviceChecksums& checksums) {
  const Problem& problem = job.problem;
  const auto add_side = [&](int index, int kind, const BatchedMatrix& x, const Matrix& y) {
    const bool repeats = index == kernels::kOverBias && x.first.row_stride_bytes == 0;
    kernels::Pass& pass = task_.passes[index];
    pass.y = stack_of({y}, task_.derived_stride);
    pass.takes_chosen_rows = 1;
    add_pass(kSumRows, index, kind, job.part.products,
             x.first.take_rows(0, repeats ? 1 : job.part.rows, job.choice.rows.step),
             /*may_split=*/true);
  };
  // The kernel has just written C, so some of it is still in the cache.
  add_side(kernels::kOverC, kernels::kProjects, problem.c, checksums.coefficients);
  if (problem.bias)
    add_side(kernels::kOverBias, kernels::kProjects, *problem.bias, checksums.coefficients);
  add_side(kernels::kOverA, kernels::kApplies, problem.a, checksums.table);
}

void ScreenLaunches::add_test(const ScreenTest& test, int index) {
  const Ring& ring = test.ring;
  const std::int64_t rows = task_.products * task_.rows;
  const std::int64_t groups = task_.products * ceil_div(task_.rows, kernels::kThreads);
  const std::int64_t lines = lines_of(kernels::kApplies, task_.groups) +
                             (1 + task_.has_bias) * lines_of(kernels::kProjects, task_.groups);
  task_.tests[index] = {
      .rules = append_rules(test.rules),
      .entry = place_of(Address::of(test.entry)),
      .slots = place_of(Address::of(ring.slots)),
      .capacity = ring.capacity(),
      .copies = {place_of(Address::of(ring.a)), place_of(Address::of(ring.c)),
                 place_of(Address::of(ring.bias))},
      .copied = ring.c.rows == 0 ? 0 : 2 + task_.has_bias,
      .joined = take(task_.is_exhaustive != 0 ? 0 : rows * lines, size_bytes(dtype_)),
      .is_suspect = take(rows, 1),
      .totals = take(groups * kScreenValues, size_bytes(dtype_))};
  add_item(kJudge, index, groups);
  add_item(kBook, index, 1);
}

Status ScreenLaunches::add(const ScreenJob& job) {
  const Problem& problem = job.problem;
  const Shape& batch = problem.geometry.batch;
  task_ = {};
  task_offset_ = append(&task_, sizeof(task_));
  task_.choice = job.choice;
  task_.first_row = job.part.first_row;
  task_.rows = job.part.rows;
  task_.first_product = job.part.first_product;
  task_.products = job.part.products;
  std::reverse_copy(batch.begin(), batch.end(), task_.batch);
  task_.groups = job.groups;
  task_.has_bias = problem.bias ? 1 : 0;
  task_.is_exhaustive = job.kind == ScreenJob::Kind::kExhaustive ? 1 : 0;
  task_.tests_whole_rows = job.tests_whole_rows ? 1 : 0;
  task_.accumulates = job.accumulates ? 1 : 0;
  task_.rotates = job.rotates ? 1 : 0;
  task_.tag = job.tag;
  task_.unchecked = job.unchecked;
  task_.passes[kernels::kOverA].x = stack_of(problem.a);
  task_.passes[kernels::kOverC].x = stack_of(problem.c);
  if (problem.bias) task_.passes[kernels::kOverBias].x = stack_of(*problem.bias);

  const bool is_prepared = job.kind == ScreenJob::Kind::kPrepared;
  const Spread sampled = task_.is_exhaustive != 0 ? Spread{0, problem.geometry.n} : job.sentinels;
  add_samples(kSumRows, kernels::kOverSamples, job,
              is_prepared ? BatchedMatrix{job.prepared.sentinels.transposed()}
                          : columns_of(problem.b, sampled),
              job.part.products, sampled);
  if (task_.is_exhaustive == 0) add_row_sums(job, is_prepared ? job.prepared : add_derivation(job));
  for (std::size_t test = 0; test < job.test_count; ++test)
    add_test(job.tests.at(test), static_cast<int>(test));
  std::memcpy(plan_.data() + task_offset_, &task_, sizeof(task_));
  return status_;
}

void ScreenLaunches::add_lone_apply(const Matrix& a, const Matrix& table, const Matrix& sums) {
  task_ = {};
  task_offset_ = append(&task_, sizeof(task_));
  task_.groups = table.rows - 1;
  kernels::Pass& pass = task_.passes[kernels::kOverA];
  pass.x = stack_of({a});
  pass.y = stack_of({table});
  pass.out = place_of(Address::of(sums));
  pass.row_step = sums.columns;
  pass.line_step = 1;
  add_pass(kSumRows, kernels::kOverA, kernels::kApplies, 1, a, /*may_split=*/false);
  std::memcpy(plan_.data() + task_offset_, &task_, sizeof(task_));
}

Result<std::vector<KernelRuntime::KernelLaunch>> ScreenLaunches::finish(Sender& sender) {
  using kernels::Kernel;
  constexpr std::array<Kernel, kStages> kKernels = {
      Kernel::kSum, Kernel::kDamp,  Kernel::kSum,   Kernel::kTabulate,
      Kernel::kSum, Kernel::kWeigh, Kernel::kJudge, Kernel::kBook};
  std::array<std::int64_t, kStages> offsets = {};
  std::transform(stages_.begin(), stages_.end(), offsets.begin(), [&](const Items& list) {
    return append(list.items.data(), std::ssize(list.items) * std::int64_t{sizeof(kernels::Item)});
  });
  const Result<Address> plan = sender.send(plan_);
  if (!plan) return plan.status();
  std::vector<KernelRuntime::KernelLaunch> launches;
  for (std::size_t stage = 0; stage < kStages; ++stage) {
    if (stages_[stage].groups == 0) continue;
    kernels::Launch arguments = {};
    arguments.x.offset = plan->offset_bytes;
    arguments.y.offset = plan->offset_bytes + offsets[stage];
    arguments.rows = std::ssize(stages_[stage].items);
    launches.push_back({kKernels[stage], dtype_ == DType::kF64, stages_[stage].groups, plan->base,
                        plan->base, /*out=*/nullptr, arguments, buffers_});
  }
  return launches;
}

}  // namespace matcheck::detail
