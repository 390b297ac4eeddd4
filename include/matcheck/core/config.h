#pragma once

// How the library is built.
//
// By default the headers hold everything. The CMake target matcheck::matcheck defines
// MATCHECK_COMPILED, which leaves the `-inl.h` definitions to the compiled library.
//
// The linker keeps one copy of each inline function, so a copy compiled with -ffast-math could
// replace a strict one. Code that does arithmetic therefore lives in an inline namespace per mode.
// Plain data types stay outside it and can be passed between modes.
#if defined(MATCHECK_COMPILED)
#define MATCHECK_MODE compiled
#define MATCHECK_API
#elif defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#define MATCHECK_MODE header_only_fast_math
#define MATCHECK_API inline
#else
#define MATCHECK_MODE header_only
#define MATCHECK_API inline
#endif

// A check of one row comes after a product that has emptied the caches, and then spends half its
// time fetching its own code. The compiled library therefore lays the passing path out as a few
// functions, from which all that is marked rare stays out.
#ifdef MATCHECK_COMPILED
#define MATCHECK_PASSING_PATH [[gnu::flatten, gnu::noinline]]
#else
#define MATCHECK_PASSING_PATH
#endif
#define MATCHECK_RARE [[gnu::noinline]]
