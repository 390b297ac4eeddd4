// Compiles the definitions that tests and compilers use.

#include "matcheck/args/axes-inl.h"
#include "matcheck/args/extent-inl.h"
#include "matcheck/compare/tolerance-inl.h"
#include "matcheck/testing/detail/assertions-inl.h"
#include "matcheck/testing/faults-inl.h"
#include "matcheck/testing/sweep-inl.h"
#include "matcheck/verify/diagnosis-inl.h"
