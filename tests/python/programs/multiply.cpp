// usage: multiply MODE [EXIT_CODE]. A round is one call of each of the 16 routines, in place.

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cfenv>
#include <cmath>
#include <complex>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <thread>
#include <vector>

#define DECLARE(t, Scalar)                                                                       \
  extern "C" void t##gemm_(const char*, const char*, const int*, const int*, const int*, void*,  \
                           void*, const int*, void*, const int*, void*, void*, const int*);      \
  extern "C" void t##gemv_(const char*, const int*, const int*, void*, void*, const int*, void*, \
                           const int*, void*, void*, const int*);                                \
  extern "C" void cblas_##t##gemm(int, int, int, int, int, int, Scalar, void*, int, void*, int,  \
                                  Scalar, void*, int);                                           \
  extern "C" void cblas_##t##gemv(int, int, int, int, Scalar, void*, int, void*, int, Scalar,    \
                                  void*, int);
DECLARE(s, float)
DECLARE(d, double)
DECLARE(c, void*)
DECLARE(z, void*)

namespace {

constexpr int kM = 37, kN = 29, kK = 53, kLead = 64, kBack = -2, kStep = 3;
constexpr int kByColumns = 102, kPlain = 111, kConjugate = 113;
bool has_nan = false;

template <class T>
double call_each(auto gemm, auto gemv, auto c_gemm, auto c_gemv, T alpha, T beta) {
  thread_local std::mt19937 random(1);
  const auto numbers = [&] {
    std::vector<T> all(kLead * kLead);
    std::normal_distribution<double> normal;
    for (T& value : all) {
      value = static_cast<T>(normal(random));
      if constexpr (!std::is_floating_point_v<T>)
        value *= T(0.6F, static_cast<float>(normal(random)));
    }
    return all;
  };
  std::vector<T> a = numbers(), b = numbers(), c = numbers();
  if (has_nan) a[0] = std::nanf("");
  const auto pass = [](T& scalar) {
    if constexpr (std::is_floating_point_v<T>) {
      return scalar;
    } else {
      return &scalar;
    }
  };
  gemm("C", "N", &kM, &kN, &kK, &alpha, a.data(), &kLead, b.data(), &kLead, &beta, c.data(),
       &kLead);
  gemv("C", &kK, &kM, &alpha, a.data(), &kLead, b.data(), &kBack, &beta, c.data(), &kStep);
  c_gemm(kByColumns, kConjugate, kPlain, kM, kN, kK, pass(alpha), a.data(), kLead, b.data(), kLead,
         pass(beta), c.data(), kLead);
  c_gemv(kByColumns, kConjugate, kK, kM, pass(alpha), a.data(), kLead, b.data(), kStep, pass(beta),
         c.data(), kBack);
  double sum = 0;
  for (const T& value : c) sum += static_cast<double>(std::real(value) + std::imag(value));
  return sum;
}

double round_of_calls() {
  return call_each(sgemm_, sgemv_, cblas_sgemm, cblas_sgemv, 0.7F, 1.3F) +
         call_each(dgemm_, dgemv_, cblas_dgemm, cblas_dgemv, 0.7, 1.3) +
         call_each<std::complex<float>>(cgemm_, cgemv_, cblas_cgemm, cblas_cgemv, {0.7F, -0.9F},
                                        {1.3F, 1}) +
         call_each<std::complex<double>>(zgemm_, zgemv_, cblas_zgemm, cblas_zgemv, {0.7, 0},
                                         {1.3, 0});
}

}  // namespace

int main(int count, char** arguments) {
  const std::string mode = arguments[1];
  has_nan = mode == "nan";
  if (mode == "upward") std::fesetround(FE_UPWARD);
  errno = EDOM;
  const double sum = round_of_calls();
  std::printf("%a, errno %d, flags %d\n", sum, errno, std::fetestexcept(FE_ALL_EXCEPT));
  std::fflush(stdout);
  if (mode == "threads") {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 8; ++thread)
      threads.emplace_back([] { return round_of_calls() + round_of_calls(); });
  } else if (mode == "fork") {
    // Each child starts while another thread is multiplying.
    const std::jthread busy([] {
      for (int round = 0; round < 10; ++round) round_of_calls();
    });
    for (int child = 0; child < 6; ++child) {
      if (fork() == 0) _exit(std::isnan(round_of_calls()) ? 1 : 0);
      wait(nullptr);
    }
  } else if (mode == "exit") {
    std::atexit([] { round_of_calls(); });
  } else if (mode == "kill") {
    std::raise(SIGKILL);
  }
  return count > 2 ? std::atoi(arguments[2]) : 0;
}
