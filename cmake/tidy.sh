#!/usr/bin/env bash
# Runs clang-tidy on every file in a build directory's compile commands, on $2 cores.
#
# The standard headers take it a quarter of a minute in each file, so files are joined into a few
# groups. The analyser follows the included sources of a file with UnifiedSource in its name.
set -euo pipefail
directory=$1
jobs=$2

# A file belongs to the first group that matches it. The slowest come first.
groups=(
  '/matcheck_api_tests|/tests/(backend|integrations)/'
  '/src/cpu/simd_backend'  # Highway builds only one such file in a translation unit.
  '/src/cpu/'
  '/bench/|/docs/examples/ascend'  # That example declares what the stand-in defines.
  '/tests/ascend/CMakeFiles/matcheck_stand_in|/docs/|/tests/consumers/'
  '/tests/cuda/'
  '/tests/'
  '.'
)

rm -f "$directory"/UnifiedSource*
count=0
jq -r --arg root "$PWD" '.[] | select(.file | contains("/build/packages/") | not) |
    [(.file | ltrimstr($root)), (.command | [scan(" (-[DI][^ \"]+|-isystem [^ ]+)(?= )")[]] | join(" "))] | @tsv' \
  "$directory/compile_commands.json" | sort -u -k 1,1 |
  while IFS=$'\t' read -r file flags; do
    for group in "${!groups[@]}"; do [[ ! $file =~ ${groups[group]} ]] || break; done
    joined=$directory/UnifiedSource$group.cpp
    printf '#define main main_%s  // NOLINT\n#include "%s"\n#undef main\n' "$((++count))" "$PWD$file" >>"$joined"
    echo "$flags" >>"$joined.flags"
  done

tidy() {
  # On GoogleTest's macros the analyser takes most of the time, and it takes Google Benchmark's
  # registry for a leak.
  local analyser='-clang-analyzer-*' flags
  ! grep -q "$PWD/src/" "$1" || analyser=
  read -ra flags < <(tr '\n' ' ' <"$1.flags" && echo)
  clang-tidy --quiet "--checks=$analyser" "$1" -- -std=c++20 -Wall -Wextra -Wshadow -Wconversion \
    -Xclang -analyzer-config -Xclang mode=shallow \
    -Wno-sign-conversion '-DMATCHECK_TENSOR_CORE_RECORDS=""' '-DMATCHECK_VERSION=""' \
    '-DMATCHECK_SOURCE_DIR=""' "${flags[@]}"
}
export -f tidy
printf '%s\0' "$directory"/UnifiedSource*.cpp | xargs -0 -n 1 -P "$jobs" bash -c 'tidy "$1"' _
