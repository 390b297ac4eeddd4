#include "ascend/ascend_runtime.h"

#include "ascend/recipes.h"

namespace matcheck::detail {
namespace {

/// Atlas A2, A3 and the 950. A plain "Ascend910B", without a digit, is of the first generation.
bool has_ieee_mode(std::string_view chip) {
  constexpr std::string_view kA2 = "Ascend910B";
  const bool is_a2 = chip.starts_with(kA2) && chip.size() > kA2.size() && '0' <= chip[kA2.size()] &&
                     chip[kA2.size()] <= '9';
  return is_a2 || chip.starts_with("Ascend910_9") || chip.starts_with("Ascend950");
}

}  // namespace

template <class Body>
Status AscendRuntime::Link::call(const Body& body) const {
  void* previous = nullptr;
  // A thread that has never used CANN has no context, which is not our error.
  if (!MATCHECK_CANN(api, aclrtGetCurrentContext, &previous).ok()) previous = nullptr;
  if (previous == context) return body();
  MATCHECK_TRY(MATCHECK_CANN(api, aclrtSetCurrentContext, context));
  const Status status = body();
  const Status restored =
      previous == nullptr ? Status() : MATCHECK_CANN(api, aclrtSetCurrentContext, previous);
  return status.ok() ? restored : status;
}

Status AscendRuntime::start() {
  MATCHECK_TRY(MATCHECK_CANN(api(), aclrtGetDevice, &device_));
  MATCHECK_TRY(MATCHECK_CANN(api(), aclrtGetCurrentContext, &link_->context));
  const char* const chip = api().aclrtGetSocName();
  MATCHECK_TRY(cann::checked(api(), "aclrtGetSocName", chip == nullptr ? -1 : 0));
  has_ieee_mode_ = has_ieee_mode(chip);

  const Result<Handle> constants = allocate(sizeof(cann::kConstants));
  if (!constants) return constants.status();
  constants_ = *constants;
  MATCHECK_TRY(upload({constants_.get(), 0}, cann::kConstants.data(), sizeof(cann::kConstants)));
  return synchronize();
}

Status AscendRuntime::begin_call() noexcept {
  int mode = cann::kUndefinedMode;
  if (has_ieee_mode_ && api().aclrtGetDeviceSatMode != nullptr) {
    MATCHECK_TRY(link_->call([&] { return MATCHECK_CANN(api(), aclrtGetDeviceSatMode, &mode); }));
  }
  saturates_ = !has_ieee_mode_ || mode == cann::kSaturation;
  return {};
}

std::string_view AscendRuntime::name() const noexcept {
  return can_gather(DType::kF32) ? "ascend" : "ascend by download";
}

std::string_view AscendRuntime::unsupported_reason(DType dtype, JobKind /*kind*/) const noexcept {
  if (saturates_) return "saturation mode, in which the device cannot show NaN or infinity";
  if (!api().has_operators) return "operators that this CANN lacks";
  const bool is_vector_type = dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16;
  return is_vector_type ? "" : "a dtype other than f32, f16 and bf16";
}

Handle AscendRuntime::owned(void* object, int (*release)(void*)) const {
  return {object, [link = link_, release](void* old) {
            static_cast<void>(
                link->call([&] { return cann::checked(link->api, "release", release(old)); }));
          }};
}

Result<Handle> AscendRuntime::allocate(std::size_t bytes) noexcept {
  void* memory = nullptr;
  const Status status = link_->call(
      [&] { return MATCHECK_CANN(api(), aclrtMalloc, &memory, bytes, cann::kMallocHugeFirst); });
  const Handle handle = memory == nullptr ? nullptr : owned(memory, api().aclrtFree);
  return status.ok() ? Result<Handle>(handle) : status;
}

Result<Handle> AscendRuntime::allocate_pinned(std::size_t bytes) noexcept {
  void* memory = nullptr;
  const Status status =
      link_->call([&] { return MATCHECK_CANN(api(), aclrtMallocHost, &memory, bytes); });
  const Handle handle = memory == nullptr ? nullptr : owned(memory, api().aclrtFreeHost);
  return status.ok() ? Result<Handle>(handle) : status;
}

Status AscendRuntime::upload(Address to, const void* from, std::size_t bytes) noexcept {
  return link_->call([&] {
    return MATCHECK_CANN(api(), aclrtMemcpyAsync, to.pointer(), bytes, from, bytes,
                         cann::kHostToDevice, stream_);
  });
}

Status AscendRuntime::download(void* to, Address from, std::size_t bytes) noexcept {
  return link_->call([&] {
    return MATCHECK_CANN(api(), aclrtMemcpyAsync, to, bytes, from.pointer(), bytes,
                         cann::kDeviceToHost, stream_);
  });
}

Status AscendRuntime::synchronize() noexcept {
  return link_->call([&] { return MATCHECK_CANN(api(), aclrtSynchronizeStream, stream_); });
}

Status AscendRuntime::record(Handle& event) noexcept {
  return link_->call([&]() -> Status {
    if (!event) {
      void* created = nullptr;
      MATCHECK_TRY(MATCHECK_CANN(api(), aclrtCreateEvent, &created));
      event = owned(created, api().aclrtDestroyEvent);
    }
    return MATCHECK_CANN(api(), aclrtRecordEvent, event.get(), stream_);
  });
}

Status AscendRuntime::wait(const Handle& event) noexcept {
  return link_->call([&] { return MATCHECK_CANN(api(), aclrtSynchronizeEvent, event.get()); });
}

template <class Body>
Status AscendRuntime::cook(Workspace& workspace, const Body& body) {
  return link_->call([&] {
    cann::Operators ops(api(), stream_, workspace);
    body(cann::Recipes(ops, constants_.get()));
    return ops.status();
  });
}

Status AscendRuntime::project(const Matrix& x, const Matrix& coefficients, int groups,
                              const Matrix& lines, Workspace& workspace) noexcept {
  return cook(workspace,
              [&](cann::Recipes&& recipes) { recipes.project(x, coefficients, groups, lines); });
}

Status AscendRuntime::column_maxima(const Matrix& x, const Matrix& line,
                                    Workspace& workspace) noexcept {
  return cook(workspace, [&](cann::Recipes&& recipes) { recipes.column_maxima(x, line); });
}

Status AscendRuntime::apply(const Matrix& a, const Matrix& table, const Matrix& lines,
                            Workspace& workspace) noexcept {
  return cook(workspace, [&](cann::Recipes&& recipes) { recipes.apply(a, table, lines); });
}

Status AscendRuntime::dots(const Matrix& a, const Matrix& b, const Matrix& lines,
                           Workspace& workspace) noexcept {
  return cook(workspace, [&](cann::Recipes&& recipes) { recipes.dots(a, b, lines); });
}

Status AscendRuntime::difference(const Matrix& output, const Matrix& reference,
                                 const DifferenceRules& rules, const Matrix& lines,
                                 Workspace& workspace) noexcept {
  return cook(workspace, [&](cann::Recipes&& recipes) {
    recipes.difference(output, reference, rules, lines);
  });
}

Status AscendRuntime::magnitudes(const Matrix& x, const Matrix& lines,
                                 Workspace& workspace) noexcept {
  return cook(workspace, [&](cann::Recipes&& recipes) { recipes.magnitudes(x, lines); });
}

Status AscendRuntime::gather(const Matrix& x, Address to, Workspace& workspace) noexcept {
  return cook(workspace, [&](cann::Recipes&& recipes) { recipes.gather(x, to); });
}

Status AscendRuntime::store(const Matrix& number, const Matrix& result,
                            Workspace& workspace) noexcept {
  return cook(workspace, [&](cann::Recipes&& recipes) { recipes.store(number, result); });
}

}  // namespace matcheck::detail
