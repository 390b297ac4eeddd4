// The conformance suite on the host, with real kernels too, in each build that the tests have.

#include <sstream>

#include "conformance/suite.h"
#include "support/checks.h"

namespace matcheck::test {
namespace {

class Conformance : public testing::TestWithParam<const char*> {};

TEST_P(Conformance, Passes) {
  const std::unique_ptr<Target> target = make_cpu_target({});
  std::ostringstream log;
  Suite suite(*target, log,
              {.seed = base_seed(),
               .filter = GetParam(),
               .library_kernels = {multiply_with_openblas, multiply_with_eigen}});
  EXPECT_TRUE(suite.run_groups()) << log.str();
}

INSTANTIATE_TEST_SUITE_P(Groups, Conformance,
                         testing::Values("wrong_products", "wrong_arithmetic", "hard_products",
                                         "random_products", "operations", "composites",
                                         "row_shares", "comparisons"),
                         [](const auto& test) { return std::string(test.param); });

/// A device that flips a bit in everything written to it.
TEST(Selftest, FailsOnAFaultyDevice) {
  struct Faulty final : Target {
    std::string describe() override { return "faulty"; }
    [[nodiscard]] Device device() const override { return {}; }
    Result<Context> make_context(void*, std::size_t) override { return Context(); }
    std::shared_ptr<void> allocate(std::size_t bytes) override { return host->allocate(bytes); }
    void write(const void* base, Index offset, std::span<const std::byte> bytes) override {
      host->write(base, offset, bytes);
      *static_cast<std::byte*>(pointer_at(base, offset + std::ssize(bytes) - 1)) ^= std::byte{2};
    }
    void read(const void* base, std::span<std::byte> bytes) override { host->read(base, bytes); }

    std::unique_ptr<Target> host = make_cpu_target({});
  } faulty;
  std::ostringstream log;
  EXPECT_FALSE(Suite(faulty, log, {.filter = "dropped_k_tail/f32_to_f32"}).run_groups());
  EXPECT_THAT(
      log.str(),
      has_all("FAILED wrong_products/dropped_k_tail/f32_to_f32/m1: one-shot: expected pass"));
  EXPECT_FALSE(Suite(*faulty.host, log, {.filter = "no such case"}).run_groups());
}

}  // namespace
}  // namespace matcheck::test
