#pragma once

#include "ascend/sums.h"
#include "matcheck/verify/detail/screen/screen_job.h"

namespace matcheck::detail::cann {

/// Records a whole job, whose sums must be f32.
void record_screen(Program& program, const ScreenJob& job, MatrixUnit unit);

}  // namespace matcheck::detail::cann
