#!/usr/bin/env bash
# Installs what a task needs, builds it under build/ and runs it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

usage() {
  cat <<'USAGE'
usage: cmake/dev.sh COMMAND [ARGUMENTS]
  demo          verify an OpenBLAS product, then plant faults and locate them
  test          run the tests; arguments go to ctest
  integrations  test against ggml, ExecuTorch, MPI and ThreadSanitizer (needs micromamba)
  llama         test against llama.cpp and SmolLM2, linked and under `matcheck run` (needs micromamba)
  python        build the wheel and test it; arguments go to pytest (needs micromamba)
  conan         package the library with Conan, and build a program against it (needs micromamba)
  aarch64       cross-compile the self-test and run it under qemu-user; arguments name parts of it
  cuda          on a machine with a GPU: run the self-test, check cuBLAS results, and time the checks
  cann          check our declarations of CANN against the headers in the torch-npu wheel
  sanitize      build the tests with Clang, AddressSanitizer and UndefinedBehaviorSanitizer, and run them
  lint          run clang-format, clang-tidy, ruff and mypy (needs micromamba)
  bench         time the checks, and print regressions; arguments go to Google Benchmark
  overhead      time llama.cpp and OpenBLAS with and without checks (needs micromamba)
  rivals        time the rules that matcheck replaces, and count what other checkers reject, in PyTorch
  instructions  count those of a 1 x 64 x 64 check
  study         measure false alarms and detection beside other checkers; --quick is a sample
  models        check real models while they generate text; see --help
  watch         measure the watch's coverage, detection and cost on real models, beside sdcguard
USAGE
}

library_packages=(g++ cmake ninja-build pkg-config libfmt-dev libhwy-dev nlohmann-json3-dev libopenblas-dev)
test_packages=("${library_packages[@]}" git libgtest-dev libgmock-dev libeigen3-dev libdnnl-dev
  libdlpack-dev ocl-icd-opencl-dev pocl-opencl-icd)
bench_packages=("${library_packages[@]}" libbenchmark-dev libeigen3-dev python3)
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}

source cmake/packages.sh
source cmake/wheel.sh

configure() {
  local directory=$1
  shift
  cmake -S . -B "$directory" -G Ninja --log-level=NOTICE -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    "-DMATCHECK_WARNINGS_AS_ERRORS=${MATCHECK_WARNINGS_AS_ERRORS:-OFF}" "$@"
}

build() {
  local directory=$1
  shift
  cmake --build "$directory" --parallel "$jobs" "$@"
}

build_benchmark() {
  need "${bench_packages[@]}"
  configure build/release -DMATCHECK_BUILD_BENCHMARKS=ON
  build build/release --target "$1"
}

build_with_llama() {
  need "${test_packages[@]}"
  fetch_runtimes
  fetch_llama
  configure build/release -DMATCHECK_BUILD_TESTS=ON "${with_runtimes[@]}"
  build build/release --target "$1"
}

command=${1:-}
shift || true
case $command in
  demo)
    need "${library_packages[@]}"
    configure build/release -DMATCHECK_BUILD_EXAMPLES=ON
    build build/release --target example_tour
    build/release/docs/examples/example_tour
    ;;
  test)
    need "${test_packages[@]}"
    configure build/release -DMATCHECK_BUILD_EXAMPLES=ON -DMATCHECK_BUILD_TESTS=ON \
      -DMATCHECK_TEST_INTEGRATIONS=OFF
    build build/release
    ctest --test-dir build/release --output-on-failure --no-tests=error --parallel "$jobs" "$@"
    cmake/skipped.sh build/release
    ;;
  integrations)
    need "${test_packages[@]}"
    fetch_runtimes
    configure build/release -DMATCHECK_BUILD_TESTS=ON "${with_runtimes[@]}"
    build build/release --target matcheck_{ggml,ggml_f16,executorch,mpi,tsan}_test
    ctest --test-dir build/release --output-on-failure --no-tests=error --parallel "$jobs" \
      --label-regex integration "$@"
    ;;
  llama)
    build_with_llama matcheck_llama_test
    ctest --test-dir build/release --output-on-failure --no-tests=error --label-regex '^llama$'
    update_wheel
    "$python" -P -m pytest --quiet tests/integrations/test_llama_programs.py "$@"
    ;;
  overhead)
    build_with_llama matcheck_llama_bench
    for type in Q8_0 Q4_0; do
      [[ -e $llama/models/wide_$type.gguf ]] ||
        PYTHONPATH=$llama/source/vendor/llama.cpp/gguf-py "$python" bench/llama/random_model.py \
          "$type" "$llama/models/wide_$type.gguf"
      for model in "$type" "wide_$type"; do
        echo "== $model"
        build/release/tests/integrations/matcheck_llama_bench "$llama/models/$model.gguf" "${1:-1}" 128 7
      done
    done
    update_wheel
    LD_PRELOAD=libopenblas.so.0 OPENBLAS_NUM_THREADS=${1:-1} "$python" -m matcheck run -- \
      "$python" bench/preloaded_blas.py
    ;;
  python)
    need libblas-test libblas3 libopenblas-dev
    fetch_numpy_wheels
    update_wheel
    "$python" -P -m pytest --quiet "$@"
    ;;
  conan)
    need g++ cmake ninja-build libfmt-dev libhwy-dev nlohmann-json3-dev
    fetch_python
    CMAKE_BUILD_PARALLEL_LEVEL=$jobs tests/consumers/conan/run.sh "${python%/*}/conan" "$PWD/build/conan"
    ;;
  aarch64)
    need g++-aarch64-linux-gnu qemu-user cmake ninja-build libfmt-dev libhwy-dev nlohmann-json3-dev
    configure build/aarch64 -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
      -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_PROJECT_INCLUDE="$PWD/cmake/host_headers.cmake" \
      -DCMAKE_CXX_FLAGS=-Wno-psabi -DCMAKE_EXE_LINKER_FLAGS=-static -DMATCHECK_{INSTALL,USE_ASCEND,USE_CUDA,USE_OPENCL}=OFF
    build build/aarch64 --target matcheck_selftest
    for filter in "${@:-}"; do
      qemu-aarch64 -cpu cortex-a72 build/aarch64/matcheck-selftest --backend cpu --filter "$filter" |
        tee build/aarch64/log
      grep -qi 'backend cpu: neon' build/aarch64/log
    done
    ;;
  bench)
    build_benchmark matcheck_bench
    build/release/bench/matcheck_bench --benchmark_out=build/bench.json "$@"
    python3 bench/regressions.py build/bench.json
    ;;
  rivals)
    update_wheel
    "$python" bench/torch_rivals.py build/rivals.json
    "$python" bench/regressions.py build/rivals.json
    "$python" bench/side_by_side.py
    ;;
  instructions)
    need valgrind
    build_benchmark matcheck_small_call
    valgrind --quiet --tool=callgrind --toggle-collect=counted_calls \
      --callgrind-out-file=build/small_call.out build/release/bench/matcheck_small_call
    echo "The counts are for 1,000 calls."
    callgrind_annotate build/small_call.out
    ;;
  study)
    build_benchmark matcheck_study
    build/release/bench/matcheck_study build/study.jsonl "$@"
    ;;
  models)
    update_wheel
    "$python" bench/models.py --json build/models.json "$@"
    ;;
  watch)
    update_wheel
    for part in covered detection speed; do
      OMP_NUM_THREADS=1 "$python" "bench/watch/$part.py"
    done
    ;;
  cuda)
    build_benchmark matcheck_selftest
    build build/release --target matcheck_cuda_bench
    # Time on a GPU is scarce, so a failed case does not cost the rest of the run.
    status=0
    build/release/matcheck-selftest --backend cuda "$@" || status=$?
    build/release/bench/matcheck_cuda_bench || status=$?
    exit "$status"
    ;;
  cann)
    need g++ python3-pip
    python3 -m pip download --quiet --no-deps --only-binary=:all: --python-version 3.11 \
      --platform manylinux_2_28_x86_64 --dest build/cann --require-hashes -r tests/ascend/wheel.txt
    python3 -m zipfile --extract build/cann/torch_npu-*.whl build/cann/wheel
    for headers in build/cann/wheel/torch_npu/include/third_party/acl/inc \
      ${ASCEND_HOME_PATH:+"$ASCEND_HOME_PATH/include"}; do
      c++ -std=c++20 -fsyntax-only -Isrc -isystem "$headers" tests/ascend/header_check.cpp
      # The stand-in's headers supply the operators that the wheel lacks.
      c++ -std=c++20 -fsyntax-only -DMATCHECK_COMPILED -Iinclude -isystem "$headers" \
        -isystem tests/ascend/stand_in/include docs/examples/ascend.cpp
      echo "Our declarations and the example agree with $headers"
    done
    ;;
  sanitize)
    need "${test_packages[@]}" clang libclang-rt-dev
    flags="-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    # The targets share their source, and each takes minutes to compile with these flags.
    flags+=" -DHWY_DISABLED_TARGETS=HWY_AVX3+HWY_AVX3_DL+HWY_SSE4+HWY_SSSE3"
    configure build/sanitize -DMATCHECK_BUILD_TESTS=ON -DMATCHECK_ALWAYS_OPTIMIZE=OFF \
      -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=Sanitize "-DCMAKE_CXX_FLAGS=$flags -D_GLIBCXX_ASSERTIONS"
    build build/sanitize --target matcheck_tests
    ctest --test-dir build/sanitize --output-on-failure --no-tests=error --parallel "$jobs" \
      --label-regex '^unit$' "$@"
    ;;
  lint)
    need "${test_packages[@]}" libbenchmark-dev clang-format clang-tidy jq
    fetch_runtimes
    fetch_python
    "$python" -m ruff format --check --no-cache src tests bench
    "$python" -m ruff check --no-cache src tests bench
    "$python" -m mypy
    configure build/lint -DMATCHECK_BUILD_EXAMPLES=ON -DMATCHECK_BUILD_TESTS=ON \
      -DMATCHECK_BUILD_BENCHMARKS=ON -DMATCHECK_TEST_FAST_MATH=OFF "${with_runtimes[@]}" \
      -DMATCHECK_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$python" "-Dnanobind_DIR=$("$python" -m nanobind --cmake_dir)"
    sources=(include src tests bench docs)
    find "${sources[@]}" -regex '.*\.\(h\|c\|cpp\|cu\|cl\)' -print0 |
      xargs -0 clang-format --dry-run --Werror
    cmake/tidy.sh build/lint "$jobs"
    echo "The linters found nothing"
    ;;
  -h | --help | help)
    usage
    ;;
  *)
    usage >&2
    exit 2
    ;;
esac
