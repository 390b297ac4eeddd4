// Verifies an OpenBLAS product, then plants two faults and locates them.

#include <cblas.h>
#include <matcheck/matcheck.h>

#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

namespace mc = matcheck;

namespace {

constexpr int kRows = 512;
constexpr int kWidth = 4096;

void flip(std::vector<float>& matrix, std::size_t row, std::size_t column, unsigned bit) {
  float& value = matrix[row * kWidth + column];
  value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) ^ (1U << bit));
}

/// The verdict and the first finding.
void print_start(const mc::Report& report) {
  const std::string text = mc::to_string(report);
  const std::size_t first_line = text.find('\n');
  std::puts(text.substr(0, report.ok() ? first_line : text.find('\n', first_line + 1)).c_str());
}

}  // namespace

int main() {
  using Clock = std::chrono::steady_clock;
  openblas_set_num_threads(1);  // The check runs on one thread too.
  std::vector<float> x(std::size_t{kRows} * kWidth);
  std::vector<float> w(std::size_t{kWidth} * kWidth);
  std::vector<float> y(x.size());
  std::mt19937 engine;
  std::normal_distribution<float> normal;
  for (auto* matrix : {&x, &w}) {
    for (float& value : *matrix) value = normal(engine);
  }

  const auto weights = mc::prepare_mm(mc::view(w.data(), {kWidth, kWidth}));
  const auto product = mc::mm(mc::view(x.data(), {kRows, kWidth}), *weights);
  mc::Context context;
  const auto check = [&] {
    return mc::verify(product, mc::view(y.data(), {kRows, kWidth}), {}, context);
  };
  const auto multiply = [&] {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, kRows, kWidth, kWidth, 1, x.data(),
                kWidth, w.data(), kWidth, 0, y.data(), kWidth);
  };

  multiply();
  const mc::Report right = check();
  const auto start = Clock::now();
  multiply();
  const auto middle = Clock::now();
  const bool passes_again = check().ok();
  const double share = std::chrono::duration<double>(Clock::now() - middle) / (middle - start);
  std::printf("An OpenBLAS product, %d x %d x %d, checked with %s in %.1f%% of its time:\n", kRows,
              kWidth, kWidth, std::string(right.backend).c_str(), 100 * share);
  print_start(right);

  std::puts("\nOne bit of element [300, 1234] flipped:");
  flip(y, 300, 1234, 20);
  const mc::Report wrong_element = check();
  print_start(wrong_element);

  std::puts("\nOne bit of weight [77, 2005] flipped in memory, and the product run again:");
  flip(w, 77, 2005, 22);
  multiply();
  const mc::Report wrong_weight = check();
  print_start(wrong_weight);

  const bool is_located = wrong_element.verdict == mc::Verdict::kFail &&
                          wrong_element.findings[0].index == mc::Shape{300, 1234};
  const bool is_caught = wrong_weight.verdict == mc::Verdict::kFail;
  return right.ok() && passes_again && is_located && is_caught ? 0 : 1;
}
