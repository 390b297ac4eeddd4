#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>

#include "matcheck/backend/detail/session.h"
#include "matcheck/core/detail/accelerator.h"
#include "matcheck/core/detail/progress.h"

namespace matcheck::detail {

/// A backend bound to one call's stream.
class Queue {
 public:
  Queue(Backend& backend, const ParallelFor& parallel_for, Progress* progress = nullptr) noexcept
      : backend_(&backend) {
    stream_.parallel_for = parallel_for;
    stream_.progress = progress;
  }
  Queue(std::shared_ptr<Accelerator> accelerator, std::string_view call, const Allocator& allocator,
        const ParallelFor& parallel_for, Progress* progress) noexcept {
    stream_.parallel_for = parallel_for;
    stream_.progress = progress;
    Session& session = accelerator->open(call, allocator, stream_);
    backend_ = &session;
    session_ = {&session, Closer{std::move(accelerator)}};
  }

  void project(const ProjectJob& job) noexcept { backend_->project(job, stream_); }
  void apply(const ApplyJob& job) noexcept { backend_->apply(job, stream_); }
  void recompute(const RecomputeJob& job) noexcept { backend_->recompute(job, stream_); }
  void difference(const DifferenceJob& job) noexcept { backend_->difference(job, stream_); }
  void magnitudes(const MagnitudeJob& job) noexcept { backend_->magnitudes(job, stream_); }
  void add_to_total(const Matrix& x) noexcept { backend_->add_to_total(x, stream_); }
  void fetch_total(double* total) noexcept { backend_->fetch_total(total, stream_); }
  void store_total(const Matrix& result) noexcept { backend_->store_total(result, stream_); }
  void fetch(const Matrix& x, double* values) noexcept { backend_->fetch(x, values, stream_); }
  void fetch_bytes(const Matrix& x, std::byte* bytes) noexcept {
    backend_->fetch_bytes(x, bytes, stream_);
  }
  [[nodiscard]] bool finish() noexcept {
    if (!backend_->finish(stream_)) return false;
    if (!stream_.is_interrupted()) return true;
    stream_.status = interruption();
    return false;
  }

  void count_judged(std::int64_t elements) const noexcept {
    if (stream_.progress != nullptr) stream_.progress->add(elements);
  }

  /// Another queue on the same device.
  [[nodiscard]] Queue sibling(std::string_view call, const Allocator& allocator) const noexcept {
    return {session_.get_deleter().owner, call, allocator, {}, nullptr};
  }

  [[nodiscard]] Backend& backend() const noexcept { return *backend_; }
  /// Null on the host.
  [[nodiscard]] Session* session() const noexcept { return session_.get(); }
  [[nodiscard]] Stream& stream() noexcept { return stream_; }
  [[nodiscard]] const Status& status() const noexcept { return stream_.status; }
  [[nodiscard]] Transfers transfers() const noexcept {
    return session_ ? session_->transfers() : Transfers();
  }

 private:
  struct Closer {
    void operator()(Session* session) const noexcept { session->close(); }
    std::shared_ptr<Accelerator> owner;
  };

  Backend* backend_ = nullptr;
  Stream stream_;
  std::unique_ptr<Session, Closer> session_;
};

}  // namespace matcheck::detail
