#pragma once

// A GGUF file as the reference for its weights: it has their plain bytes, whatever a backend has
// made of them since.

#include <fcntl.h>
#include <ggml-alloc.h>
#include <gguf.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "matcheck/adapters/detail/ggml_cpu.h"
#include "matcheck/adapters/detail/ggml_tensors.h"
#include "matcheck/core/status.h"

namespace matcheck::detail {

class GgufFile {
 public:
  GgufFile() noexcept = default;
  GgufFile(const GgufFile&) = delete;
  GgufFile& operator=(const GgufFile&) = delete;
  ~GgufFile() {
    if (bytes_ != MAP_FAILED) munmap(bytes_, size());
    if (descriptor_ >= 0) close(descriptor_);
  }

  /// Call each of these two once. This one only holds on to the file, and needs no ggml.
  Status open(const std::string& path) {
    path_ = path;
    descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor_ < 0 || fstat(descriptor_, &facts_) != 0) return refuse(std::strerror(errno));
    return {};
  }

  /// Finds its tensors, without reading their bytes. `path` is any name of the open file.
  Status read(const std::string& path) {
    ggml_context* context = nullptr;
    const std::unique_ptr<gguf_context, void (*)(gguf_context*)> header(
        S_ISREG(facts_.st_mode) ? gguf_init_from_file(path.c_str(), {/*no_alloc=*/true, &context})
                                : nullptr,
        gguf_free);
    if (!header) return refuse("this is not a GGUF file");
    context_ = {context, ggml_free};
    bytes_ = mmap(nullptr, size(), PROT_READ, MAP_SHARED, descriptor_, 0);
    if (bytes_ == MAP_FAILED) return refuse(std::strerror(errno));
    for (ggml_tensor* tensor = ggml_get_first_tensor(context); tensor != nullptr;
         tensor = ggml_get_next_tensor(context, tensor)) {
      const std::size_t offset =
          gguf_get_data_offset(header.get()) +
          gguf_get_tensor_offset(header.get(), gguf_find_tensor(header.get(), tensor->name));
      if (offset > size() || ggml_nbytes(tensor) > size() - offset)
        return refuse("the file ends before its tensors do");
      tensor->data = static_cast<std::byte*>(bytes_) + offset;
      tensors_.emplace(tensor->name, tensor);
    }
    return {};
  }

  [[nodiscard]] int descriptor() const noexcept { return descriptor_; }
  [[nodiscard]] const std::map<std::string_view, const ggml_tensor*>& tensors() const noexcept {
    return tensors_;
  }

  /// The one of the same name, type and layout, or null.
  [[nodiscard]] const ggml_tensor* find(const ggml_tensor& loaded) const {
    const auto found = tensors_.find(loaded.name);
    return found != tensors_.end() && has_same_layout(*found->second, loaded) ? found->second
                                                                              : nullptr;
  }

  /// A file that was written to is no reference, and reading one that was cut would be fatal.
  [[nodiscard]] bool is_unchanged() const noexcept {
    struct stat now = {};
    return fstat(descriptor_, &now) == 0 && now.st_size == facts_.st_size &&
           now.st_mtime == facts_.st_mtime;
  }

  /// Takes a tensor's pages out of the resident set. They come back if they are read.
  void release(const ggml_tensor& tensor) const noexcept {
    auto* const first = static_cast<std::byte*>(tensor.data);
    const auto lead = static_cast<std::size_t>(first - static_cast<std::byte*>(bytes_)) %
                      static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    madvise(first - lead, lead + ggml_nbytes(&tensor), MADV_DONTNEED);
  }

 private:
  Status refuse(std::string_view why) const {
    return {StatusCode::kInvalidArgument, "ggml: " + std::string(why) + ": " + path_};
  }
  [[nodiscard]] std::size_t size() const noexcept {
    return static_cast<std::size_t>(facts_.st_size);
  }

  std::string path_;
  int descriptor_ = -1;
  struct stat facts_ = {};
  void* bytes_ = MAP_FAILED;
  GgmlContext context_ = {nullptr, nullptr};
  std::map<std::string_view, const ggml_tensor*> tensors_;
};

/// Whether loading `plain` again would give other bytes than `loaded` has; false if that is
/// unknown.
inline bool is_damaged(const ggml_tensor& loaded, const ggml_tensor& plain) {
  const std::size_t bytes = ggml_nbytes(&plain);
  if (is_on_host(loaded)) return std::memcmp(loaded.data, plain.data, bytes) != 0;
  if (!keeps_values(loaded)) return false;
  const GgmlContext context = new_ggml_context(ggml_tensor_overhead());
  ggml_tensor* const fresh = ggml_dup_tensor(context.get(), &plain);
  const std::unique_ptr<ggml_backend_buffer, void (*)(ggml_backend_buffer_t)> buffer(
      ggml_backend_alloc_ctx_tensors_from_buft(context.get(),
                                               ggml_backend_buffer_get_type(loaded.buffer)),
      ggml_backend_buffer_free);
  if (!buffer) return false;
  ggml_backend_tensor_set(fresh, plain.data, 0, bytes);
  // AMX adds sums of its own to each tile.
  return std::memcmp(loaded.data, fresh->data,
                     ggml_backend_buffer_get_alloc_size(buffer.get(), fresh)) != 0;
}

}  // namespace matcheck::detail
