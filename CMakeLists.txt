cmake_minimum_required(VERSION 3.21)
project(
  matcheck
  VERSION 0.1.0
  DESCRIPTION "Tells whether a matrix product is right, and where it is wrong"
  LANGUAGES CXX)

option(MATCHECK_USE_HIGHWAY "Build the SIMD backend if Highway is found" ON)
option(MATCHECK_ALWAYS_OPTIMIZE "Optimise the library in debug builds too" ON)
option(MATCHECK_INSTALL "Add install rules" ${PROJECT_IS_TOP_LEVEL})
option(MATCHECK_BUILD_SELFTEST "Build matcheck-selftest, which needs no package" ${PROJECT_IS_TOP_LEVEL})
option(MATCHECK_BUILD_EXAMPLES "Build docs/examples (needs OpenBLAS)" OFF)
option(MATCHECK_BUILD_TESTS "Build the tests (needs GoogleTest, OpenBLAS, Eigen and oneDNN)" OFF)
option(MATCHECK_BUILD_BENCHMARKS "Build the benchmarks (needs Google Benchmark and OpenBLAS)" OFF)
option(MATCHECK_BUILD_PYTHON "Build the Python extension; pip sets this" OFF)
option(MATCHECK_TEST_INTEGRATIONS "Also test against ggml, ExecuTorch and MPI" OFF)

if(PROJECT_IS_TOP_LEVEL
   AND NOT CMAKE_BUILD_TYPE
   AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/warnings.cmake)
include(cmake/dependencies.cmake)

set(matcheck_include_dirs $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

add_library(matcheck_header_only INTERFACE)
add_library(matcheck::header_only ALIAS matcheck_header_only)
set_target_properties(matcheck_header_only PROPERTIES EXPORT_NAME header_only)
target_include_directories(matcheck_header_only INTERFACE ${matcheck_include_dirs})
target_compile_features(matcheck_header_only INTERFACE cxx_std_20)
target_link_libraries(matcheck_header_only INTERFACE fmt::fmt-header-only)

set(matcheck_sources ${PROJECT_SOURCE_DIR}/src/matcheck.cpp ${PROJECT_SOURCE_DIR}/src/test_kit.cpp)
add_library(matcheck ${matcheck_sources} src/c_api/c_api.cpp src/c_api/monitor.cpp)
add_library(matcheck::matcheck ALIAS matcheck)
set_target_properties(
  matcheck
  PROPERTIES POSITION_INDEPENDENT_CODE ON
             VERSION ${PROJECT_VERSION}
             SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_include_directories(matcheck PUBLIC ${matcheck_include_dirs})
target_compile_features(matcheck PUBLIC cxx_std_20)
target_compile_definitions(matcheck PUBLIC MATCHECK_COMPILED)

if(MATCHECK_USE_HIGHWAY AND TARGET hwy::hwy)
  set(MATCHECK_HAS_HIGHWAY ON)
  target_sources(matcheck PRIVATE src/cpu/attention.cpp src/cpu/simd_backend.cpp)
  target_link_libraries(matcheck PRIVATE hwy::hwy)
else()
  set(MATCHECK_HAS_HIGHWAY OFF)
  message(NOTICE "matcheck: building without Highway 1.0 or later (Debian and Ubuntu: libhwy-dev), "
          "so checks run on the much slower reference backend")
endif()

# Its templates take minutes to optimise, and run only after a failure. It comes last, so that the
# linker prefers the other files' copies of inline functions.
set(matcheck_evidence_source ${PROJECT_SOURCE_DIR}/src/evidence/evidence.cpp)
set_source_files_properties(${matcheck_evidence_source} PROPERTIES COMPILE_OPTIONS -Og)
target_sources(matcheck PRIVATE ${matcheck_evidence_source})
list(APPEND matcheck_sources ${matcheck_evidence_source})

function(matcheck_compile_as_library target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(${target} PRIVATE $<$<BOOL:${MATCHECK_HAS_HIGHWAY}>:MATCHECK_HAS_HIGHWAY>)
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:fmt::fmt-header-only>)
  # The parent project's flags reach this target, and verdicts need IEEE arithmetic.
  target_compile_options(${target} PRIVATE -fno-fast-math -fno-math-errno -fno-semantic-interposition
                                           $<$<BOOL:${MATCHECK_ALWAYS_OPTIMIZE}>:-O2>)
  matcheck_add_warnings(${target})
endfunction()
matcheck_compile_as_library(matcheck)
if(TARGET nlohmann_json::nlohmann_json)
  target_link_libraries(matcheck PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
else()
  message(NOTICE "matcheck: matcheck::matcheck cannot be built without nlohmann/json 3.11 or later "
          "(Debian and Ubuntu: nlohmann-json3-dev)")
  set_target_properties(matcheck PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

# It is linked from the static library's objects, so it costs no compiling.
if(MATCHECK_INSTALL AND NOT BUILD_SHARED_LIBS)
  add_library(matcheck_shared SHARED $<TARGET_OBJECTS:matcheck>)
  add_library(matcheck::shared ALIAS matcheck_shared)
  set_target_properties(matcheck_shared PROPERTIES OUTPUT_NAME matcheck EXPORT_NAME shared LINKER_LANGUAGE CXX
                                                   INSTALL_RPATH_USE_LINK_PATH ON)
  foreach(property VERSION SOVERSION INTERFACE_INCLUDE_DIRECTORIES INTERFACE_COMPILE_FEATURES
                   INTERFACE_COMPILE_DEFINITIONS)
    get_target_property(value matcheck ${property})
    set_property(TARGET matcheck_shared PROPERTY ${property} ${value})
  endforeach()
  target_link_libraries(matcheck_shared PRIVATE $<$<BOOL:${MATCHECK_HAS_HIGHWAY}>:hwy::hwy>)
endif()

include(cmake/devices.cmake)
foreach(device ${MATCHECK_DEVICES})
  target_sources(matcheck_${device} PRIVATE src/c_api/${device}.cpp)
  set_source_files_properties(src/c_api/${device}.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endforeach()
include(src/preload/preload.cmake)

if(MATCHECK_INSTALL)
  include(cmake/install.cmake)
endif()

if(MATCHECK_BUILD_PYTHON)
  add_subdirectory(src/python)
endif()

if(MATCHECK_BUILD_EXAMPLES OR MATCHECK_BUILD_TESTS OR MATCHECK_BUILD_BENCHMARKS)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(openblas REQUIRED IMPORTED_TARGET openblas)
  enable_testing()
endif()
if(MATCHECK_BUILD_EXAMPLES)
  add_subdirectory(docs/examples)
endif()
if(MATCHECK_BUILD_SELFTEST OR MATCHECK_BUILD_TESTS OR MATCHECK_BUILD_BENCHMARKS)
  add_subdirectory(tests/support)
endif()
if(MATCHECK_BUILD_SELFTEST OR MATCHECK_BUILD_TESTS)
  add_subdirectory(tests/conformance)
endif()
if(MATCHECK_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(MATCHECK_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
