#pragma once

// Enters the rows' totals in a ledger, and the suspects in its ring.

#include "ascend/chosen_rows.h"
#include "ascend/derivation.h"

namespace matcheck::detail::cann {

/// The same operators run whether or not there are suspects, since nothing on the host may look.
void book(Program& program, const ScreenJob& job, const ScreenTest& test, const ChosenRows& chosen,
          const JobArrays& arrays, const rules::ScreenTotals& of_rows);

}  // namespace matcheck::detail::cann
