// A BLAS that calls itself: CBLAS calls Fortran, and a gemm gives each half to a thread, which
// calls gemv for its columns. BUG names a mistake that it then makes.

#include <algorithm>
#include <complex>
#include <cstdlib>
#include <string_view>
#include <thread>

namespace {

bool has_bug(std::string_view name) {
  const char* const bug = std::getenv("BUG");
  return bug != nullptr && name == bug;
}

template <class T>
T conjugate(T value) {
  if constexpr (!std::is_floating_point_v<T>) {
    if (!has_bug("conjugate")) return std::conj(value);
  }
  return value;
}

template <class T>
void gemv(char trans, int m, int n, T alpha, const T* a, int lda, const T* x, int incx, T beta,
          T* y, int incy) {
  const int outputs = trans == 'N' ? m : n;
  const int terms = trans == 'N' ? n : m;
  if (incx < 0) x -= (terms - 1) * incx;
  if (incy < 0) y -= (outputs - 1) * incy;
  for (int i = 0; i < outputs; ++i) {
    T sum = 0;
    for (int l = 0; l < terms - (has_bug("tail") ? 1 : 0); ++l) {
      const T value = trans == 'N' ? a[i + l * lda] : a[l + i * lda];
      sum += (trans == 'C' ? conjugate(value) : value) * x[l * incx];
    }
    T& out = y[i * incy];
    out = alpha * sum + (beta == T(0) || has_bug("beta") ? T(0) : beta * out);
    if (has_bug("element") && i == outputs / 2) out *= T(1.01F);
  }
}

}  // namespace

// B is never transposed.
#define ROUTINES(t, T, Scalar, address)                                                            \
  extern "C" void t##gemv_(const char* trans, const int* m, const int* n, const T* alpha,          \
                           const T* a, const int* lda, const T* x, const int* incx, const T* beta, \
                           T* y, const int* incy) {                                                \
    gemv(*trans, *m, *n, *alpha, a, *lda, x, *incx, *beta, y, *incy);                              \
  }                                                                                                \
  extern "C" void t##gemm_(const char* trans, const char*, const int* m, const int* n,             \
                           const int* k, const T* alpha, const T* a, const int* lda, const T* b,   \
                           const int* ldb, const T* beta, T* c, const int* ldc) {                  \
    const auto columns = [&](int first, int end) {                                                 \
      const int one = 1;                                                                           \
      for (int j = first; j < end; ++j) {                                                          \
        t##gemv_(trans, *trans == 'N' ? m : k, *trans == 'N' ? k : m, alpha, a, lda, b + j * *ldb, \
                 &one, beta, c + j * *ldc, &one);                                                  \
      }                                                                                            \
    };                                                                                             \
    const std::jthread other(columns, *n / 2, *n);                                                 \
    columns(0, *n / 2);                                                                            \
  }                                                                                                \
  extern "C" void cblas_##t##gemv(int, int trans, int m, int n, Scalar alpha, const T* a, int lda, \
                                  const T* x, int incx, Scalar beta, T* y, int incy) {             \
    t##gemv_(&"NTC"[trans - 111], &m, &n, address alpha, a, &lda, x, &incx, address beta, y,       \
             &incy);                                                                               \
  }                                                                                                \
  extern "C" void cblas_##t##gemm(int, int trans, int, int m, int n, int k, Scalar alpha,          \
                                  const T* a, int lda, const T* b, int ldb, Scalar beta, T* c,     \
                                  int ldc) {                                                       \
    t##gemm_(&"NTC"[trans - 111], "N", &m, &n, &k, address alpha, a, &lda, b, &ldb, address beta,  \
             c, &ldc);                                                                             \
  }

ROUTINES(s, float, float, &)
ROUTINES(d, double, double, &)
ROUTINES(c, std::complex<float>, const std::complex<float>*, )
ROUTINES(z, std::complex<double>, const std::complex<double>*, )
