#include "ascend/loader.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "device/runtime.h"

namespace matcheck::detail::cann {
namespace {

/// CANN has no fnuz types, and its own codes start at -1.
constexpr int kNoCode = -2;
/// In the order of DType.
constexpr std::array<int, kDTypeFacts.size()> kCodes = {
    kDouble, kFloat, kFloat16, kBf16, kFloat8E4M3FN, kFloat8E5M2, kInt8,   kUint8,
    kInt16,  kInt32, kInt64,   kBool, kComplex64,    kComplex128, kNoCode, kNoCode};

/// The newer name comes first.
Result<void*> open_library(const std::string& prefix, std::initializer_list<const char*> names) {
  std::string first_error;
  for (const char* const name : names) {
    if (void* const library = dlopen((prefix + name).c_str(), RTLD_NOW | RTLD_LOCAL))
      return library;
    const char* const error = dlerror();
    if (first_error.empty() && error != nullptr) first_error = error;
  }
  return failure(StatusCode::kUnsupported, "dlopen",
                 "{} did not load; expected CANN to be installed: {:?}", *names.begin(),
                 first_error);
}

template <class Function>
bool find(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

template <class... Parameters>
bool find(std::span<void* const> libraries, Operator<Parameters...>& op) {
  const std::string plan_name = std::string(op.name) + "GetWorkspaceSize";
  return std::any_of(libraries.begin(), libraries.end(), [&](void* library) {
    return find(library, plan_name.c_str(), op.plan) && find(library, op.name, op.run);
  });
}

/// The split and the all-in-one libraries must not be mixed, so the process's own wins.
std::vector<void*> open_operator_libraries(const std::string& prefix) {
  if (void* const loaded = dlopen((prefix + "libopapi.so").c_str(), RTLD_NOW | RTLD_NOLOAD))
    return {loaded};
  const Result<void*> math = open_library(prefix, {"libopapi_math.so"});
  const Result<void*> rest = open_library(prefix, {math ? "libopapi_nn.so" : "libopapi.so"});
  std::vector<void*> libraries;
  if (math) libraries.push_back(*math);
  if (rest) libraries.push_back(*rest);
  return libraries;
}

}  // namespace

Result<Api> load(std::string_view directory) {
  std::string prefix(directory);
  const char* const home = std::getenv("ASCEND_HOME_PATH");
  if (prefix.empty() && home != nullptr && *home != '\0') prefix = std::string(home) + "/lib64";
  if (!prefix.empty()) prefix += '/';

  Api api;
  const char* missing = nullptr;
#define MATCHECK_REQUIRE(name, ...) missing = find(*library, #name, api.name) ? missing : #name;
#define MATCHECK_LOOK_FOR(name, ...) find(*library, #name, api.name);
#define MATCHECK_AND_FOUND(name, ...) &&find(operators, api.name)

  Result<void*> library = open_library(prefix, {"libacl_rt.so", "libascendcl.so"});
  if (!library) return library.status();
  MATCHECK_CANN_RUNTIME(MATCHECK_REQUIRE)
  MATCHECK_CANN_OPTIONAL_RUNTIME(MATCHECK_LOOK_FOR)
  MATCHECK_CANN_NEWEST_RUNTIME(MATCHECK_LOOK_FOR)
  MATCHECK_CANN_SELFTEST_RUNTIME(MATCHECK_LOOK_FOR)
  library = open_library(prefix, {"libnnopbase.so"});
  if (!library) return library.status();
  MATCHECK_CANN_DESCRIPTORS(MATCHECK_REQUIRE)
  MATCHECK_CANN_OPTIONAL_DESCRIPTORS(MATCHECK_LOOK_FOR)
  MATCHECK_CANN_SELFTEST_DESCRIPTORS(MATCHECK_LOOK_FOR)
  if (missing != nullptr) {
    return failure(StatusCode::kUnsupported, "dlsym",
                   "CANN lacks {}; expected a release that has it", missing);
  }

  const std::vector<void*> operators = open_operator_libraries(prefix);
  api.has_operators = !operators.empty() MATCHECK_CANN_OPERATORS(MATCHECK_AND_FOUND);
  api.has_matrix_operators = api.has_operators MATCHECK_CANN_MATRIX_OPERATORS(MATCHECK_AND_FOUND);
  return api;
}

Status checked(const Api& api, std::string_view function, int code) noexcept {
  if (code == 0) return {};
  const char* const message = api.aclGetRecentErrMsg();
  return vendor_failure(function, code, message == nullptr ? "" : message, code == kOutOfMemory);
}

int code_of(DType dtype) noexcept { return kCodes[static_cast<std::size_t>(dtype)]; }

std::optional<DType> dtype_of(int code) noexcept {
  const auto* const found = std::find(kCodes.begin(), kCodes.end(), code);
  if (found == kCodes.end()) return std::nullopt;
  return static_cast<DType>(found - kCodes.begin());
}

}  // namespace matcheck::detail::cann
