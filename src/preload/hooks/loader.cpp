#include "preload/hooks/loader.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace matcheck::preload {
namespace {

using Path = std::array<char, PATH_MAX>;

std::atomic<const Checker*> the_checker = nullptr;
std::atomic<bool> has_no_checker = false;
/// Read at the start: by the first product the program may have changed its folder.
Path own_folder = {};

Dl_info place_of(const void* address) noexcept {
  Dl_info place = {};
  dladdr(address, &place);
  return place;
}

const char* find_own_folder() noexcept {
  if (own_folder[0] == 0 && realpath(place_of(&own_folder).dli_fname, own_folder.data()) != nullptr)
    *std::strrchr(own_folder.data(), '/') = 0;
  return own_folder.data();
}

/// Returns false if this process has no records.
bool record(const char* file, const char* text) noexcept {
  const char* const folder = secure_getenv(kRecordsVariable);
  Path path = {};
  if (folder == nullptr || std::snprintf(path.data(), path.size(), "%s/%s", folder, file) < 0)
    return false;
  const int descriptor = open(path.data(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor >= 0) {
    dprintf(descriptor, "%s", text);
    close(descriptor);
  }
  return true;
}

[[gnu::constructor]] void start() noexcept {
  const KeptErrno kept;
  find_own_folder();
  record(kLoadedFile, "");
}

/// Searches a library and what it depends on. The handle of one that has the name stays open, so
/// that the address stays valid.
void* find_under(const char* library, const char* name) noexcept {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* const function = dlsym(handle, name);
  if (function != nullptr && place_of(function).dli_fbase != place_of(&own_folder).dli_fbase)
    return function;
  dlclose(handle);
  return nullptr;
}

/// Opening a library from within dl_iterate_phdr could deadlock, so each name takes a pass.
void* find_anywhere(const char* name) noexcept {
  struct Search {
    int left;
    Path library;
  };
  const auto take = [](dl_phdr_info* library, std::size_t, void* erased) {
    auto& search = *static_cast<Search*>(erased);
    if (search.left-- > 0) return 0;
    std::strncpy(search.library.data(), library->dlpi_name, search.library.size() - 1);
    return 1;
  };
  for (int position = 1;; ++position) {
    Search search = {position, {}};
    if (dl_iterate_phdr(take, &search) == 0) return nullptr;
    if (void* const function = find_under(search.library.data(), name)) return function;
  }
}

}  // namespace

void Symbol::bind_at_start() noexcept {
  const KeptErrno kept;
  at_start_ = dlsym(RTLD_NEXT, name_);
  dlerror();
}

/// Python loads NumPy's BLAS for NumPy alone, where RTLD_NEXT does not look.
void* Symbol::find(const void* caller) const noexcept {
  void* function = at_start_;
  const char* const library = place_of(caller).dli_fname;
  if (function == nullptr && library != nullptr) function = find_under(library, name_);
  if (function == nullptr) function = dlsym(RTLD_NEXT, name_);
  if (function == nullptr) function = find_anywhere(name_);
  dlerror();
  if (function != nullptr) return function;
  dprintf(STDERR_FILENO, "matcheck: the program calls %s, which none of its libraries has\n",
          name_);
  _exit(127);
}

Symbol::Target Symbol::target_for(const void* caller) const noexcept {
  struct Site {
    const Symbol* symbol;
    const void* caller;
    Target target;
  };
  constexpr std::size_t kSites = 127;
  thread_local std::array<Site, kSites> sites = {};
  const std::size_t home =
      reinterpret_cast<std::uintptr_t>(caller) + reinterpret_cast<std::uintptr_t>(this);
  // A lookup walks whole symbol tables, so sites that collide must not keep evicting each other.
  Site* site = &sites[home % kSites];
  for (std::size_t step = 0; step < kSites; ++step) {
    Site& next = sites[(home + step) % kSites];
    if (next.symbol == this && next.caller == caller) return next.target;
    if (next.symbol != nullptr) continue;
    site = &next;
    break;
  }
  const KeptErrno kept;
  void* const function = find(caller);
  *site = {this, caller, {function, place_of(function).dli_fbase == place_of(caller).dli_fbase}};
  return site->target;
}

const Checker* loaded_checker() noexcept { return the_checker; }

const Checker* checker() noexcept {
  if (the_checker != nullptr || has_no_checker) return the_checker;
  const KeptErrno kept;
  Path path = {};
  if (std::snprintf(path.data(), path.size(), "%s/libmatcheck_checker.so", find_own_folder()) < 0)
    return nullptr;
  void* const library = dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = library == nullptr ? nullptr : dlsym(library, "matcheck_checker");
  if (entry != nullptr) return the_checker = reinterpret_cast<const Checker* (*)()>(entry)();
  const char* const problem = dlerror();
  if (!has_no_checker.exchange(true) && !record(kProblemFile, problem))
    dprintf(STDERR_FILENO, "matcheck: nothing is checked: %s\n", problem);
  return nullptr;
}

}  // namespace matcheck::preload
