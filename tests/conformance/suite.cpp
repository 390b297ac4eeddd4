#include "conformance/suite.h"

#include <stdexcept>
#include <utility>

namespace matcheck::test {
namespace {

struct Group {
  std::string_view name;
  void (*run)(Suite&);
};

constexpr auto kGroups = std::to_array<Group>({
    {"wrong_products", run_wrong_products},
    {"wrong_arithmetic", run_wrong_arithmetic},
    {"hard_products", run_hard_products},
    {"random_products", run_random_products},
    {"operations", run_operations},
    {"composites", run_composites},
    {"sensitivity", run_sensitivity},
    {"row_shares", run_row_shares},
    {"quantized_weights", run_quantized_weights},
    {"monitors", run_monitors},
    {"comparisons", run_comparisons},
    {"attention", run_attention},
    {"resources", run_resources},
    {"this_device", [](Suite& suite) { suite.target().run_own_cases(suite); }},
});

}  // namespace

Suite::Suite(Target& target, std::ostream& log, SuiteOptions options)
    : target_(target), log_(log), options_(std::move(options)) {
  Result<Context> context = target.make_context(nullptr, 0);
  if (!context) throw std::runtime_error(to_string(context.status()));
  context_ = *std::move(context);
}

bool Suite::run_groups() {
  for (const Group& group : kGroups) {
    group_name_ = group.name;
    const int earlier = cases_;
    const int earlier_failed = failed_cases_;
    group.run(*this);
    if (cases_ == earlier) continue;
    log_ << group.name << ": " << cases_ - earlier << " cases, " << failed_cases_ - earlier_failed
         << " failed" << std::endl;
  }
  const bool has_passed = cases_ > 0 && failed_cases_ == 0;
  log_ << (has_passed ? "PASSED" : "FAILED") << ": " << cases_ << " cases with " << requirements_
       << " requirements, " << failed_cases_ << " failed, " << skipped_cases_ << " skipped\n";
  return has_passed;
}

void Suite::run_case(std::string_view name, const Variant& variant,
                     const std::function<void()>& body) {
  case_name_ = std::string(group_name_) + "/" + std::string(name);
  if (variant.types) case_name_ += "/" + variant.types->name();
  if (variant.m > 0) case_name_ += "/m" + std::to_string(variant.m);
  if (case_name_.find(options_.filter) == std::string::npos) return;
  has_case_failed_ = false;
  const std::int64_t requirements = requirements_;
  is_case_left_out_ = false;
  body();
  if (is_case_left_out_ && !has_case_failed_) return;
  ++cases_;
  if (requirements_ == requirements) record(false, [] { return "the case required nothing"; });
}

void Suite::skip(std::string_view reason) {
  leave_out();
  ++skipped_cases_;
  log_ << "SKIPPED " << case_name_ << ": " << reason << std::endl;
}

void Suite::record(bool holds, const std::function<std::string()>& explain) {
  ++requirements_;
  // Later failures of a case mostly repeat the first.
  if (holds || std::exchange(has_case_failed_, true)) return;
  ++failed_cases_;
  log_ << "FAILED " << case_name_ << ": " << explain() << std::endl;
}

}  // namespace matcheck::test
