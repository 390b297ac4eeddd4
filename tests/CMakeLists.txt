option(MATCHECK_TEST_FAST_MATH "Also test the library's code compiled with -ffast-math" ON)
set(MATCHECK_TENSOR_CORE_RECORDS "${PROJECT_SOURCE_DIR}/../shared/tensor-cores"
    CACHE PATH "Folder of results recorded on GPUs; their test is skipped without it")

find_package(GTest CONFIG REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(Threads REQUIRED)
# oneDNN's own CMake package asks for GPU runtimes that these tests do not use.
find_path(MATCHECK_DNNL_INCLUDE_DIR dnnl.hpp REQUIRED)
find_library(MATCHECK_DNNL_LIBRARY dnnl REQUIRED)
find_path(MATCHECK_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

add_library(matcheck_library_kernels STATIC support/eigen_kernel.cpp support/onednn_kernel.cpp)
target_include_directories(matcheck_library_kernels SYSTEM PRIVATE ${MATCHECK_DNNL_INCLUDE_DIR})
target_link_libraries(matcheck_library_kernels PUBLIC matcheck_openblas_kernel Eigen3::Eigen
                                                      ${MATCHECK_DNNL_LIBRARY})
target_compile_options(matcheck_library_kernels PRIVATE -O2 -fno-sanitize=all)
matcheck_add_warnings(matcheck_library_kernels)

add_library(matcheck_checks STATIC support/checks.cpp)
target_compile_options(matcheck_checks PRIVATE -Og)
target_link_libraries(matcheck_checks PUBLIC matcheck_test_support GTest::gmock_main Threads::Threads)
matcheck_add_warnings(matcheck_checks)

include(attention/tests.cmake)
include(convolution/tests.cmake)

# Tests of the public interface, compiled once and linked against each build of the library.
add_library(
  matcheck_api_tests OBJECT
  adapters/dlpack_test.cpp
  adapters/eigen_test.cpp
  adapters/gtest_test.cpp
  args/args_test.cpp
  args/axes_test.cpp
  args/executorch_test.cpp
  args/extent_test.cpp
  args/overlap_test.cpp
  compare/asum_test.cpp
  compare/compare_test.cpp
  compare/tolerance_test.cpp
  compare/weak_points_test.cpp
  runtime/coverage_test.cpp
  runtime/evidence_test.cpp
  runtime/first_look_test.cpp
  runtime/monitor_test.cpp
  runtime/sharded_test.cpp
  testing/faults_test.cpp
  testing/sweep_test.cpp
  verify/bad_input_test.cpp
  verify/conformance_test.cpp
  verify/column_swaps_test.cpp
  verify/composite_test.cpp
  verify/context_test.cpp
  verify/correct_products_test.cpp
  verify/diagnosis_test.cpp
  verify/extreme_values_test.cpp
  verify/large_tensors_test.cpp
  verify/layer_plan_test.cpp
  verify/masks_test.cpp
  verify/operations_test.cpp
  verify/options_test.cpp
  verify/prepared_weights_test.cpp
  verify/quantized_test.cpp
  verify/report_test.cpp
  verify/rounded_inputs_test.cpp
  verify/sensitivity_test.cpp
  verify/shortcuts_test.cpp
  verify/stated_limit_test.cpp
  verify/tensor_core_test.cpp
  verify/torch_npu_test.cpp
  ${attention_tests}
  ${convolution_tests})
# GoogleMock's headers take longer to compile than most of the files do.
set_target_properties(matcheck_api_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
# These files only assert; optimising them would take longer than running them.
target_compile_options(matcheck_api_tests PRIVATE -Og)
target_compile_definitions(
  matcheck_api_tests PUBLIC MATCHECK_TENSOR_CORE_RECORDS="${MATCHECK_TENSOR_CORE_RECORDS}")
target_include_directories(matcheck_api_tests SYSTEM PRIVATE ${MATCHECK_DLPACK_INCLUDE_DIR})
target_link_libraries(matcheck_api_tests PUBLIC matcheck_conformance matcheck_library_kernels matcheck_checks
                                         PRIVATE fmt::fmt-header-only)
matcheck_add_warnings(matcheck_api_tests)

# Runs a GoogleTest program as a few ctest tests, since a process for each case would take minutes.
function(matcheck_add_shards target label)
  set(shards 4)
  foreach(shard RANGE 1 ${shards})
    math(EXPR index "${shard} - 1")
    add_test(NAME ${label}.${shard} COMMAND ${target} --gtest_brief=1 ${ARGN})
    set_tests_properties(
      ${label}.${shard}
      PROPERTIES LABELS ${label} ENVIRONMENT
                 "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index};OPENBLAS_NUM_THREADS=1;OMP_NUM_THREADS=1")
  endforeach()
endfunction()

# These repeat, at length, what shorter tests do, so only the plain build runs them.
set(slow_tests "FullSize/*:*CorrectKernelsPassOnEveryKindOfData/*:Sweep.PassesOpenBlas:*RotatingProbes*")
set(unit_filter "")
if(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  set(slow_when_sanitized "Gpus/*:Data/CorrectProducts.*:*AnErrorOfTheStatedSize*:Sweep.PassesEigen:*/wrong_arithmetic")
  set(unit_filter --gtest_filter=-${slow_tests}:${slow_when_sanitized})
endif()

add_executable(matcheck_tests)
target_link_libraries(matcheck_tests PRIVATE matcheck_api_tests matcheck::matcheck)
matcheck_add_warnings(matcheck_tests)
matcheck_add_shards(matcheck_tests unit ${unit_filter})
if(MATCHECK_HAS_HIGHWAY)
  target_sources(matcheck_tests PRIVATE backend/simd_test.cpp)
  target_compile_definitions(matcheck_tests PRIVATE MATCHECK_HAS_HIGHWAY)
  target_link_libraries(matcheck_tests PRIVATE hwy::hwy fmt::fmt-header-only)
endif()

# What a user of matcheck::header_only gets who compiles with -ffast-math. The tests themselves
# stay strict, so that their own NaNs and roundings mean what they say.
if(MATCHECK_TEST_FAST_MATH)
  add_executable(matcheck_fast_math_tests ${matcheck_sources})
  target_compile_options(matcheck_fast_math_tests PRIVATE -ffast-math)
  set_source_files_properties(${matcheck_evidence_source} PROPERTIES COMPILE_OPTIONS -O0)
  target_link_libraries(matcheck_fast_math_tests PRIVATE matcheck_api_tests fmt::fmt-header-only
                                                         nlohmann_json::nlohmann_json)
  matcheck_add_shards(matcheck_fast_math_tests fast_math --gtest_filter=-${slow_tests})
endif()

if(MATCHECK_TEST_INTEGRATIONS)
  add_subdirectory(integrations)
  set_source_files_properties(${matcheck_evidence_source} DIRECTORY integrations PROPERTIES COMPILE_OPTIONS -O0)
endif()
if(TARGET matcheck::ascend)
  add_subdirectory(ascend)
endif()
if(TARGET matcheck::cuda)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    add_subdirectory(cuda)
  endif()
endif()
if(TARGET matcheck::opencl)
  add_test(NAME opencl.with_f64 COMMAND matcheck_selftest --backend opencl)
  add_test(NAME opencl.without_f64 COMMAND matcheck_selftest --backend opencl --without-f64 --filter f32)
  add_executable(matcheck_runtime_opencl_tests runtime/opencl_test.cpp)
  target_compile_options(matcheck_runtime_opencl_tests PRIVATE -O0)
  target_compile_definitions(matcheck_runtime_opencl_tests PRIVATE CL_TARGET_OPENCL_VERSION=120)
  target_link_libraries(matcheck_runtime_opencl_tests PRIVATE matcheck_checks matcheck::opencl OpenCL::OpenCL
                                                              fmt::fmt-header-only)
  matcheck_add_warnings(matcheck_runtime_opencl_tests)
  add_test(NAME opencl.runtime COMMAND matcheck_runtime_opencl_tests --gtest_brief=1)
  set_tests_properties(opencl.with_f64 opencl.without_f64 opencl.runtime PROPERTIES LABELS opencl)
endif()
add_test(NAME selftest.missing_backend
         COMMAND sh -c "\"$0\" --backend ascend; echo exit code $?" $<TARGET_FILE:matcheck_selftest>)
set_tests_properties(
  selftest.missing_backend
  PROPERTIES ENVIRONMENT ASCEND_HOME_PATH=/no/such/folder PASS_REGULAR_EXPRESSION
             "^matcheck-selftest: [^\n]*(expected CANN to be installed|no such backend)[^\n]*\nexit code 2\n$")

add_test(NAME include_order COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -P
                                    ${CMAKE_CURRENT_SOURCE_DIR}/include_order.cmake)

# These programs were written for the first release, and every later one must build them as they are.
add_test(NAME released_programs.unchanged COMMAND sha256sum --check --quiet tests/released_programs.sha256
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

if(TARGET matcheck::shared)
  add_executable(matcheck_shared_consumer consumers/consumer.cpp)
  target_compile_options(matcheck_shared_consumer PRIVATE -O0)
  target_link_libraries(matcheck_shared_consumer PRIVATE matcheck::shared)
  matcheck_add_warnings(matcheck_shared_consumer)
  add_test(NAME shared_library COMMAND matcheck_shared_consumer $<IF:$<BOOL:${MATCHECK_HAS_HIGHWAY}>,simd,reference>)
endif()

add_test(NAME python.missing_packages
         COMMAND ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR} -B ${PROJECT_BINARY_DIR}/consumers/no_packages
                 -DMATCHECK_BUILD_PYTHON=ON -DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON -DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON
                 -DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON)
set_tests_properties(python.missing_packages PROPERTIES PASS_REGULAR_EXPRESSION
                     "apt-get install libfmt-dev nlohmann-json3-dev libhwy-dev python3-dev\n")

# The consumers are built at -O2, and GCC 12 has warnings that only -O3 brings out.
add_library(matcheck_header_only_texts OBJECT consumers/texts.cpp)
target_compile_options(matcheck_header_only_texts PRIVATE -O3 -Wpedantic)
target_link_libraries(matcheck_header_only_texts PRIVATE matcheck::header_only)
# clang-tidy joins files, and cannot have both modes of the library in one.
set_target_properties(matcheck_header_only_texts PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
matcheck_add_warnings(matcheck_header_only_texts)

string(REPLACE ";" "," devices "${MATCHECK_DEVICES}")
foreach(route find_package add_subdirectory fetch_content header_only pkg_config)
  add_test(
    NAME consumer.${route}
    COMMAND
      ${CMAKE_COMMAND} -DROUTE=${route} -DSOURCE_DIR=${PROJECT_SOURCE_DIR}
      -DBINARY_DIR=${PROJECT_BINARY_DIR} "-DGENERATOR=${CMAKE_GENERATOR}"
      -DCOMPILER=${CMAKE_CXX_COMPILER} "-DPREFIX_PATH=${CMAKE_PREFIX_PATH}"
      -DDEVICES=${devices}
      -DHAS_HIGHWAY=${MATCHECK_HAS_HIGHWAY} -P ${CMAKE_CURRENT_SOURCE_DIR}/consumers/run.cmake)
endforeach()

# For cmake/skipped.sh.
set(skipped "")
if(NOT TARGET matcheck::cuda)
  string(APPEND skipped "the CUDA backend under emulation: it needs the CUDA toolkit\n")
endif()
if(NOT TARGET matcheck::opencl)
  string(APPEND skipped "the OpenCL backend: it needs OpenCL's headers and a driver such as PoCL\n")
endif()
if(NOT TARGET matcheck::ascend)
  string(APPEND skipped "the Ascend backend on its stand-in: it needs Linux\n")
endif()
if(NOT MATCHECK_HAS_HIGHWAY)
  string(APPEND skipped "the SIMD backend: it needs Highway\n")
endif()
file(WRITE ${PROJECT_BINARY_DIR}/skipped.txt "${skipped}")
