#pragma once

// Files that appear whole or not at all, and take no other's place.

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>

#include "matcheck/core/detail/text.h"

namespace matcheck::detail::evidence {

struct FileCloser {
  void operator()(std::FILE* file) const noexcept { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

inline Status system_failure(std::string_view what, int code = errno) {
  return {StatusCode::kUnsupported,
          fmt::format("{}: {}", what, std::generic_category().message(code))};
}

/// A hidden file that only its owner can read, until it is published.
class NewFile {
 public:
  NewFile() = default;
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile() {
    if (!path_.empty()) ::unlink(path_.c_str());
  }

  Status open(const std::string& directory, std::int64_t bytes) {
    // Writing past this limit would end the program with a signal.
    rlimit limit = {};
    if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && static_cast<rlim_t>(bytes) > limit.rlim_cur)
      return system_failure(kCannotWrite, EFBIG);
    std::error_code error;
    std::filesystem::create_directories(directory, error);
    if (error) return system_failure(kCannotWrite, error.value());
    std::string path = directory + "/.matcheck-XXXXXX";
    const int descriptor = ::mkostemp(path.data(), O_CLOEXEC);
    if (descriptor < 0) return system_failure(kCannotWrite);
    path_ = path;
    file_.reset(::fdopen(descriptor, "wb"));
    if (file_) return {};
    const int code = errno;
    ::close(descriptor);
    return system_failure(kCannotWrite, code);
  }

  /// A failure shows in `publish`.
  void write(const void* data, std::int64_t bytes) noexcept {
    const auto size = static_cast<std::size_t>(bytes);
    if (error_ == 0 && size > 0 && std::fwrite(data, 1, size, file_.get()) != size) error_ = errno;
  }

  /// Gives it the first of `name(1)`, `name(2)`, ... that is free.
  template <class Name>
  Result<std::string> publish(const Name& name) {
    if (error_ != 0) return system_failure(kCannotWrite, error_);
    if (std::fflush(file_.get()) != 0 || ::fsync(::fileno(file_.get())) != 0)
      return system_failure(kCannotWrite);
    for (std::int64_t number = 1;; ++number) {
      const std::string path = name(number);
      // Unlike a rename, a link never replaces a file.
      if (::link(path_.c_str(), path.c_str()) == 0) return path;
      if (errno != EEXIST) return system_failure(kCannotWrite);
    }
  }

 private:
  static constexpr std::string_view kCannotWrite = "cannot write to evidence_directory";

  std::string path_;
  File file_;
  int error_ = 0;
};

}  // namespace matcheck::detail::evidence
