// The row test must compile as CUDA, in both precisions.

#include <cfloat>

#define GLOBAL
#define INLINE static __device__ __forceinline__
#define DEFINE_WORDS(smallest)                                  \
  INLINE real opaque(real value) { return value; }              \
  INLINE bool is_finite(real value) { return isfinite(value); } \
  INLINE real smallest_normal() { return smallest; }

namespace in_f32 {
using real = float;
DEFINE_WORDS(FLT_MIN)
#include "matcheck/verify/detail/bounds/screen_row.h"
__global__ void screen(ScreenParameters parameters, RowSums row, RowVerdict* verdict) {
  *verdict = screen_row(&parameters, &row);
}
}  // namespace in_f32

namespace in_f64 {
using real = double;
DEFINE_WORDS(DBL_MIN)
#include "matcheck/verify/detail/bounds/screen_row.h"
__global__ void screen(ScreenParameters parameters, RowSums row, RowVerdict* verdict) {
  *verdict = screen_row(&parameters, &row);
}
}  // namespace in_f64
