// gemm and gemv, through CBLAS and Fortran.
//
// Integers are 32 or 64 bits wide under the same names. They are passed on whole, and the checker
// gets their lower half.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "preload/hooks/loader.h"

namespace matcheck::preload {
namespace {

static_assert(std::endian::native == std::endian::little);

using Word = std::intptr_t;
using In = const void*;

std::int64_t number(Word word) noexcept { return static_cast<std::int32_t>(word); }
std::int64_t number(In address) noexcept { return *static_cast<const std::int32_t*>(address); }

char letter(In address) noexcept { return *static_cast<const char*>(address); }
char letter(Word transposition) noexcept {
  const std::int64_t place = number(transposition) - 111;
  return place >= 0 && place < 4 ? "NTCR"[place] : '?';
}
char layout_of(Word layout) noexcept {
  return number(layout) == 101 ? 'R' : number(layout) == 102 ? 'C' : '?';
}

/// CBLAS passes real scalars by value.
template <class Scalar>
In address_of(const Scalar& scalar) noexcept {
  if constexpr (std::is_pointer_v<Scalar>) {
    return scalar;
  } else {
    return &scalar;
  }
}

template <class... Arguments>
void forward(const Symbol& symbol, In caller, const BlasCall& call, Arguments... arguments) {
  const Symbol::Target target = symbol.target_for(caller);
  const Checker* const checks = checker();
  bool is_followed = false;
  if (checks != nullptr) {
    const KeptErrno kept;
    is_followed = checks->before_blas(call, target.is_internal);
  }
  reinterpret_cast<void (*)(Arguments...)>(target.function)(arguments...);
  const KeptErrno kept;
  if (is_followed) checks->after_blas();
}

// clang-format off
#define MATCHECK_GEMM(type, layout)                                                              \
  {type, false, layout, letter(ta), letter(tb), number(m), number(n), number(k),                 \
   address_of(alpha), a, number(lda), b, number(ldb), address_of(beta), c, number(ldc)}
#define MATCHECK_GEMV(type, layout)                                                              \
  {type, true, layout, letter(ta), 'N', number(m), number(n), 0,                                 \
   address_of(alpha), a, number(lda), x, number(incx), address_of(beta), y, number(incy)}

// Fortran adds the lengths of its strings.
#define MATCHECK_ROUTINES(type, Scalar, c_gemm, c_gemv, f_gemm, f_gemv)                          \
  MATCHECK_SYMBOL(c_gemm) MATCHECK_SYMBOL(c_gemv) MATCHECK_SYMBOL(f_gemm) MATCHECK_SYMBOL(f_gemv) \
  MATCHECK_HOOK void c_gemm(Word layout, Word ta, Word tb, Word m, Word n, Word k, Scalar alpha, \
                            In a, Word lda, In b, Word ldb, Scalar beta, In c, Word ldc) {       \
    forward(symbol_##c_gemm, __builtin_return_address(0), MATCHECK_GEMM(type, layout_of(layout)), \
            layout, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);                       \
  }                                                                                              \
  MATCHECK_HOOK void c_gemv(Word layout, Word ta, Word m, Word n, Scalar alpha, In a, Word lda,  \
                            In x, Word incx, Scalar beta, In y, Word incy) {                     \
    forward(symbol_##c_gemv, __builtin_return_address(0), MATCHECK_GEMV(type, layout_of(layout)), \
            layout, ta, m, n, alpha, a, lda, x, incx, beta, y, incy);                            \
  }                                                                                              \
  MATCHECK_HOOK void f_gemm(In ta, In tb, In m, In n, In k, In alpha, In a, In lda, In b, In ldb, \
                            In beta, In c, In ldc, Word ta_length, Word tb_length) {             \
    forward(symbol_##f_gemm, __builtin_return_address(0), MATCHECK_GEMM(type, 'C'),              \
            ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, ta_length, tb_length);         \
  }                                                                                              \
  MATCHECK_HOOK void f_gemv(In ta, In m, In n, In alpha, In a, In lda, In x, In incx, In beta,   \
                            In y, In incy, Word ta_length) {                                     \
    forward(symbol_##f_gemv, __builtin_return_address(0), MATCHECK_GEMV(type, 'C'),              \
            ta, m, n, alpha, a, lda, x, incx, beta, y, incy, ta_length);                         \
  }
// clang-format on

#define MATCHECK_TYPE(t, Scalar, prefix, c_suffix, f_suffix)                      \
  MATCHECK_ROUTINES(#t[0], Scalar, prefix##cblas_##t##gemm##c_suffix,             \
                    prefix##cblas_##t##gemv##c_suffix, prefix##t##gemm##f_suffix, \
                    prefix##t##gemv##f_suffix)
#define MATCHECK_BLAS(...)              \
  MATCHECK_TYPE(s, float, __VA_ARGS__)  \
  MATCHECK_TYPE(d, double, __VA_ARGS__) \
  MATCHECK_TYPE(c, In, __VA_ARGS__)     \
  MATCHECK_TYPE(z, In, __VA_ARGS__)

}  // namespace

MATCHECK_BLAS(, , _)
// For 64-bit integers: OpenBLAS's names, as in the wheels of NumPy 1, and those of MKL.
MATCHECK_BLAS(, 64_, _64_)
MATCHECK_BLAS(, _64, _64)
// The OpenBLAS in the wheels of NumPy 2 and of SciPy.
MATCHECK_BLAS(scipy_, 64_, _64_)
MATCHECK_BLAS(scipy_, , _)

}  // namespace matcheck::preload
