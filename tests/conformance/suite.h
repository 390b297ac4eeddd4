#pragma once

// The cases that every backend must pass. They need no test framework, so that they can be
// installed as matcheck-selftest.

#include <cstdint>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/target.h"
#include "support/kernels.h"
#include "support/modes.h"

namespace matcheck::test {

using LibraryKernel = Tensor (*)(const Inputs&, DType output);

struct SuiteOptions {
  /// Moves the random cases.
  std::uint64_t seed = 0;
  /// Only cases whose name contains this run.
  std::string filter = {};
  /// Real kernels for the hard products, besides the model ones.
  std::vector<LibraryKernel> library_kernels = {};
};

/// One of the ways in which a case is run.
struct Variant {
  std::optional<Types> types = std::nullopt;
  Index m = 0;
  std::uint64_t seed = 0;
  /// The case is skipped on a device that would download its tensors.
  bool needs_screen = false;
};

template <class Fixture>
struct NamedCase {
  std::string_view name;
  void (Fixture::*body)();
};
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define MATCHECK_CASE(Fixture, name) (NamedCase<Fixture>{#name, &Fixture::name})

class Suite {
 public:
  Suite(Target& target, std::ostream& log, SuiteOptions options = {});

  /// True if some cases ran and none failed.
  bool run_groups();

  template <class Fixture, std::size_t kCount>
  void run(const std::array<NamedCase<Fixture>, kCount>& cases, const Variant& variant) {
    for (const NamedCase<Fixture>& named : cases) {
      run_case(named.name, variant, [&] {
        Fixture fixture = {{*this, variant}};
        if (variant.needs_screen && fixture.must_download()) return;
        (fixture.*named.body)();
      });
    }
  }

  /// Counts one requirement of the current case. `explain` is called if it does not hold.
  void record(bool holds, const std::function<std::string()>& explain);

  /// The current case cannot run on this target. It is named in the log, and does not count.
  void skip(std::string_view reason);
  /// The current case is not about this dtype, and does not count.
  void leave_out() { is_case_left_out_ = true; }

  [[nodiscard]] Target& target() const { return target_; }
  [[nodiscard]] Context& context() { return context_; }
  [[nodiscard]] const SuiteOptions& options() const { return options_; }

 private:
  void run_case(std::string_view name, const Variant& variant, const std::function<void()>& body);

  Target& target_;
  std::ostream& log_;
  SuiteOptions options_;
  Context context_;
  std::string_view group_name_;
  std::string case_name_;
  bool has_case_failed_ = false;
  bool is_case_left_out_ = false;
  int cases_ = 0;
  int failed_cases_ = 0;
  int skipped_cases_ = 0;
  std::int64_t requirements_ = 0;
};

void run_wrong_products(Suite& suite);
void run_wrong_arithmetic(Suite& suite);
void run_hard_products(Suite& suite);
void run_random_products(Suite& suite);
void run_operations(Suite& suite);
void run_composites(Suite& suite);
void run_sensitivity(Suite& suite);
void run_row_shares(Suite& suite);
void run_quantized_weights(Suite& suite);
void run_monitors(Suite& suite);
void run_resources(Suite& suite);
void run_comparisons(Suite& suite);
void run_attention(Suite& suite);

}  // namespace matcheck::test
