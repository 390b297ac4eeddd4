#include "ascend/ascend_runtime.h"

#include <algorithm>
#include <array>

#include "ascend/known_answer.h"
#include "ascend/recipes.h"
#include "ascend/screen.h"
#include "matcheck/core/detail/strict_math.h"

namespace matcheck::detail {
namespace {

/// Atlas A2, A3 and the 950. A plain "Ascend910B", without a digit, is of the first generation.
bool has_ieee_mode(std::string_view chip) {
  constexpr std::string_view kA2 = "Ascend910B";
  const bool is_a2 = chip.starts_with(kA2) && chip.size() > kA2.size() && '0' <= chip[kA2.size()] &&
                     chip[kA2.size()] <= '9';
  return is_a2 || chip.starts_with("Ascend910_9") || chip.starts_with("Ascend950");
}

bool is_first_generation(std::string_view chip) {
  constexpr std::array<std::string_view, 5> kNames = {"Ascend310P", "Ascend910A", "Ascend910B",
                                                      "Ascend910Pro", "Ascend910Premium"};
  return !has_ieee_mode(chip) &&
         std::any_of(kNames.begin(), kNames.end(),
                     [&](std::string_view name) { return chip.starts_with(name); });
}

int locate(const cann::Api& api, const void* pointer, cann::PointerFacts& facts) {
  return api.aclrtPointerGetAttributes(pointer, reinterpret_cast<aclrtPtrAttributes*>(&facts));
}

/// For a workspace that no queued work uses yet.
class ImmediateSender final : public Sender {
 public:
  ImmediateSender(Runtime& runtime, Workspace& workspace) noexcept
      : runtime_(runtime), workspace_(workspace) {}

  Result<Address> send(std::span<const std::byte> bytes) override {
    Result<Address> place = workspace_.take(std::ssize(bytes));
    if (place) MATCHECK_TRY(runtime_.upload_now(*place, bytes.data(), bytes.size()));
    return place;
  }

 private:
  Runtime& runtime_;
  Workspace& workspace_;
};

struct Event {
  Handle event;
  /// An event inside a graph cannot be waited for, so the stream is instead.
  bool is_captured = false;
};

}  // namespace

template <class Body>
Status AscendRuntime::Link::relaxed(const Body& body) const {
  if (!has_graphs) return body();
  int mode = cann::kRelaxedCapture;
  // If the mode stays strict and that matters, `body` fails with CANN's own reason.
  if (!MATCHECK_CANN(api, aclmdlRICaptureThreadExchangeMode, &mode).ok()) return body();
  const Status status = body();
  const Status restored = MATCHECK_CANN(api, aclmdlRICaptureThreadExchangeMode, &mode);
  return status.ok() ? restored : status;
}

template <class Body>
Status AscendRuntime::Link::call(const Body& body) const {
  void* previous = nullptr;
  // A thread that has never used CANN has no context, which is not our error.
  if (!MATCHECK_CANN(api, aclrtGetCurrentContext, &previous).ok()) previous = nullptr;
  if (previous == context) return relaxed(body);
  MATCHECK_TRY(MATCHECK_CANN(api, aclrtSetCurrentContext, context));
  const Status status = relaxed(body);
  const Status restored =
      previous == nullptr ? Status() : MATCHECK_CANN(api, aclrtSetCurrentContext, previous);
  return status.ok() ? restored : status;
}

template <class Body>
Status AscendRuntime::cook(Workspace& workspace, const Body& body) {
  return link_->call([&] {
    cann::Operators ops(api(), stream_, workspace);
    body(cann::Recipes(ops, constants_.get()));
    return ops.status();
  });
}

Status AscendRuntime::start() {
  MATCHECK_TRY(MATCHECK_CANN(api(), aclrtGetDevice, &device_));
  MATCHECK_TRY(MATCHECK_CANN(api(), aclrtGetCurrentContext, &link_->context));
  const char* const chip = api().aclrtGetSocName();
  MATCHECK_TRY(cann::checked(api(), "aclrtGetSocName", chip == nullptr ? -1 : 0));
  multiplies_f32_ = !is_first_generation(chip);
  stream_saturates_ = !has_ieee_mode(chip);
  MATCHECK_TRY(find_graphs());
  MATCHECK_TRY(refuse_capture());

  const Result<Handle> constants = allocate(sizeof(cann::kConstants));
  if (!constants) return constants.status();
  constants_ = *constants;
  MATCHECK_TRY(find_own_memory());
  MATCHECK_TRY(upload({constants_.get(), 0}, cann::kConstants.data(), sizeof(cann::kConstants)));
  MATCHECK_TRY(!stream_saturates_ && api().has_operators ? probe_overflow() : synchronize());
  if (stream_saturates_ || !api().has_matrix_operators) return {};
  MATCHECK_TRY(try_matrix_unit(DType::kBF16, matrix_unit_.takes_bf16));
  return try_matrix_unit(DType::kF16, matrix_unit_.takes_f16);
}

Status AscendRuntime::try_matrix_unit(DType dtype, bool& is_usable) {
  std::array<float, cann::kKnownAnswerValues> results = {};
  Workspace workspace(*this, {}, 0);
  const Result<Address> place = workspace.take(sizeof(results));
  if (!place) return place.status();
  cann::Program program;
  cann::record_known_answer(program, dtype, *place);
  cann::Operators ops(api(), stream_, workspace);
  ImmediateSender sender(*this, workspace);
  Status status = link_->call([&] { return program.run(ops, sender); });
  const std::string_view refusing = ops.refusing_operator();
  if (refusing == api().aclnnMm.name || refusing == api().aclnnLinalgVectorNorm.name)
    return wait_after({});
  if (status.ok()) status = download(results.data(), *place, sizeof(results));
  MATCHECK_TRY(wait_after(status));
  is_usable = cann::is_known_answer(results);
  return {};
}

/// A release may have the functions although the chip has no graphs.
Status AscendRuntime::find_graphs() {
  const auto exchange = api().aclmdlRICaptureThreadExchangeMode;
  if (exchange == nullptr || api().aclmdlRICaptureGetInfo == nullptr) return {};
  int mode = cann::kRelaxedCapture;
  const int code = exchange(&mode);
  const Status status = cann::checked(api(), "aclmdlRICaptureThreadExchangeMode", code);
  if (code != 0) return code == cann::kNotSupported ? Status() : status;
  link_->has_graphs = true;
  return MATCHECK_CANN(api(), aclmdlRICaptureThreadExchangeMode, &mode);
}

Status AscendRuntime::find_own_memory() {
  if (api().aclrtPointerGetAttributes == nullptr) return {};
  cann::PointerFacts facts;
  const int code = locate(api(), constants_.get(), facts);
  if (code == 0 && facts.place == cann::kDeviceMemory) memory_device_ = facts.device;
  const Status status = cann::checked(api(), "aclrtPointerGetAttributes", code);
  return code == cann::kNotSupported ? Status() : status;
}

/// A stream keeps the mode that the device had when the stream was made, and no function tells
/// which that was.
Status AscendRuntime::probe_overflow() {
  Workspace workspace(*this, {}, 0);
  const Result<Matrix> lines = workspace.take_lines(DType::kF32, 2, 1);
  if (!lines) return lines.status();
  Status status = cook(workspace, [&](cann::Recipes&& recipes) { recipes.overflow(*lines); });
  std::array<float, 2> results = {};
  for (std::size_t line = 0; line < results.size() && status.ok(); ++line) {
    const Matrix result = lines->take_rows(static_cast<std::int64_t>(line), 1);
    status = download(&results[line], Address::of(result), sizeof(float));
  }
  status = wait_after(status);
  stream_saturates_ = is_finite(double{results[0]}) || is_finite(double{results[1]});
  return status;
}

Status AscendRuntime::begin_call() noexcept {
  const Result<bool> capturing = ask_if_capturing();
  if (!capturing) return capturing.status();
  began_in_capture_ = *capturing;
  // A graph runs on a stream of its own, which was made in the device's present mode.
  int mode = cann::kUndefinedMode;
  if (began_in_capture_ && !stream_saturates_ && api().aclrtGetDeviceSatMode != nullptr) {
    MATCHECK_TRY(link_->call([&] { return MATCHECK_CANN(api(), aclrtGetDeviceSatMode, &mode); }));
  }
  saturates_ = stream_saturates_ || mode == cann::kSaturation;
  return {};
}

Result<bool> AscendRuntime::ask_if_capturing() const {
  // The default stream cannot be captured, and CANN refuses the question for it.
  if (stream_ == nullptr || !link_->has_graphs) return false;
  int state = cann::kNotCapturing;
  void* graph = nullptr;
  MATCHECK_TRY(link_->call(
      [&] { return MATCHECK_CANN(api(), aclmdlRICaptureGetInfo, stream_, &state, &graph); }));
  return state != cann::kNotCapturing;
}

bool AscendRuntime::is_capturing() noexcept {
  const Result<bool> capturing = ask_if_capturing();
  return capturing ? *capturing : began_in_capture_;
}

Status AscendRuntime::refuse_capture() const {
  const Result<bool> capturing = ask_if_capturing();
  if (!capturing || !*capturing) return capturing.status();
  return failure(StatusCode::kUnsupported, "stream",
                 "it is being captured; expected a call that does not wait");
}

Status AscendRuntime::check_pointer(std::string_view name, const void* pointer) const {
  if (!memory_device_) return {};
  cann::PointerFacts facts;
  MATCHECK_TRY(link_->call([&] {
    return cann::checked(api(), "aclrtPointerGetAttributes", locate(api(), pointer, facts));
  }));
  // Any other place is managed memory, which every device can read.
  const bool is_on_host =
      facts.place == cann::kHostMemory || facts.place == cann::kUnregisteredMemory;
  const bool is_elsewhere = facts.place == cann::kDeviceMemory && facts.device != *memory_device_;
  if (!is_on_host && !is_elsewhere) return {};
  return invalid(name, "it is in {}; expected the memory of ascend:{}",
                 is_on_host ? "host or unallocated memory" : "another device's memory", device_);
}

Status AscendRuntime::check_memory(const Argument& argument, std::int64_t begin_bytes,
                                   std::int64_t end_bytes) noexcept {
  MATCHECK_TRY(check_pointer(argument.name, Address{argument.tensor.data, begin_bytes}.pointer()));
  return check_pointer(argument.name, Address{argument.tensor.data, end_bytes - 1}.pointer());
}

std::string_view AscendRuntime::name() const noexcept {
  if (!can_gather(DType::kF32)) return "ascend by download";
  if (matrix_unit_.takes_bf16)
    return matrix_unit_.takes_f16 ? "ascend" : "ascend, vector recipe for f16";
  return matrix_unit_.takes_f16 ? "ascend, vector recipe for bf16" : "ascend, vector recipe";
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

Status AscendRuntime::upload_now(Address to, const void* from, std::size_t bytes) noexcept {
  return link_->call([&] {
    return MATCHECK_CANN(api(), aclrtMemcpy, to.pointer(), bytes, from, bytes, cann::kHostToDevice);
  });
}

Status AscendRuntime::download(void* to, Address from, std::size_t bytes) noexcept {
  return link_->call([&] {
    return MATCHECK_CANN(api(), aclrtMemcpyAsync, to, bytes, from.pointer(), bytes,
                         cann::kDeviceToHost, stream_);
  });
}

Status AscendRuntime::synchronize() noexcept {
  // Waiting would destroy the caller's capture.
  MATCHECK_TRY(refuse_capture());
  return link_->call([&] { return MATCHECK_CANN(api(), aclrtSynchronizeStream, stream_); });
}

Status AscendRuntime::record(Handle& event) noexcept {
  const Result<bool> capturing = ask_if_capturing();
  if (!capturing) return capturing.status();
  return link_->call([&]() -> Status {
    if (!event) {
      void* created = nullptr;
      MATCHECK_TRY(MATCHECK_CANN(api(), aclrtCreateEvent, &created));
      event = std::make_shared<Event>(Event{owned(created, api().aclrtDestroyEvent)});
    }
    Event& state = *static_cast<Event*>(event.get());
    state.is_captured = *capturing;
    if (state.is_captured) return {};
    return MATCHECK_CANN(api(), aclrtRecordEvent, state.event.get(), stream_);
  });
}

Status AscendRuntime::wait(const Handle& event) noexcept {
  const Event& state = *static_cast<const Event*>(event.get());
  if (state.is_captured) return synchronize();
  return link_->call(
      [&] { return MATCHECK_CANN(api(), aclrtSynchronizeEvent, state.event.get()); });
}

Result<bool> AscendRuntime::has_passed(const Handle& event) noexcept {
  const Event& state = *static_cast<const Event*>(event.get());
  if (state.is_captured) return false;
  int progress = 0;
  MATCHECK_TRY(link_->call(
      [&] { return MATCHECK_CANN(api(), aclrtQueryEventStatus, state.event.get(), &progress); }));
  return progress == cann::kEventComplete;
}

Status AscendRuntime::screen(std::span<const ScreenJob> jobs, Sender& sender,
                             Workspace& workspace) noexcept {
  return link_->call([&]() -> Status {
    for (const ScreenJob& job : jobs) {
      if (job.dtype != DType::kF32) {
        return failure(StatusCode::kUnsupported, "dtype", "the sums need f64; expected f32");
      }
      cann::Program program;
      cann::record_screen(program, job, matrix_unit_);
      cann::Operators ops(api(), stream_, workspace);
      MATCHECK_TRY(program.run(ops, sender));
    }
    return {};
  });
}

Status AscendRuntime::project(const Matrix& x, const Matrix& coefficients, int groups,
                              const Matrix& lines, Workspace& workspace) noexcept {
  return cook(workspace,
              [&](cann::Recipes&& recipes) { recipes.project(x, coefficients, groups, lines); });
}

Status AscendRuntime::apply(const Matrix& a, const Matrix& table, const Matrix& lines,
                            Workspace& workspace) noexcept {
  return cook(workspace, [&](cann::Recipes&& recipes) { recipes.apply(a, table, lines); });
}

Status AscendRuntime::dots(const Matrix& /*a*/, const Matrix& /*b*/, const Matrix& /*lines*/,
                           Workspace& /*workspace*/) noexcept {
  return failure(StatusCode::kUnsupported, "dots",
                 "the device has no f64; expected the host to recompute");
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
