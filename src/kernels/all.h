// Every kernel, in the order in which the files build on each other. CMake reads this list too.

// clang-format off
#include "kernels/load.h"
#include "kernels/kernels.h"
#include "kernels/vectors.h"
#include "kernels/comparisons.h"
// clang-format on
