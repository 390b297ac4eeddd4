// Every kernel, in the order in which the files build on each other. CMake reads this list too.

// clang-format off
#include "kernels/load.h"
#include "kernels/threads.h"
#include "matcheck/verify/detail/bounds/portable/screen_row.h"
#include "matcheck/verify/detail/bounds/portable/screen_sample.h"
#include "matcheck/verify/detail/bounds/portable/damping.h"
#include "matcheck/verify/detail/bounds/portable/rotation.h"
#include "matcheck/verify/detail/bounds/portable/ledger.h"
#include "kernels/tasks.h"
#include "kernels/tiles.h"
#include "kernels/passes.h"
#include "kernels/encoding.h"
#include "kernels/verdicts.h"
#include "kernels/booking.h"
#include "kernels/kernels.h"
#include "kernels/vectors.h"
#include "kernels/comparisons.h"
// clang-format on
