#!/usr/bin/env bash
# Says what the last run of ctest in the given build directory left out. ctest counts a program whose
# cases GoogleTest skipped as passed.
set -euo pipefail
echo "Skipped:"
{
  sed -n 's/^.*\/\([^/]*_test\.cpp\):[0-9]*: Skipped$/\1/; T; N; s/\n/: /p' "$1/Testing/Temporary/LastTest.log" |
    sort -u | sed 's/^/cases of /'
  cat "$1/skipped.txt"
  command -v promtool >/dev/null || echo "promtool's check of the Monitor's metrics: it is not on the path"
  echo "the tests that need downloads or another toolchain: cmake/dev.sh python, integrations, llama, conan, aarch64, cann, sanitize"
} | sed 's/^/  /'
