add_library(
  matcheck_conformance STATIC
  attention.cpp
  comparisons.cpp
  composites.cpp
  hard_products.cpp
  monitors.cpp
  operations.cpp
  quantized_weights.cpp
  random_products.cpp
  resources.cpp
  row_shares.cpp
  sensitivity.cpp
  suite.cpp
  trial.cpp
  wrong_arithmetic.cpp
  wrong_products.cpp
  targets/cpu.cpp)
set_target_properties(matcheck_conformance PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(matcheck_conformance PRIVATE -Og -fno-fast-math -fno-sanitize=all)
target_link_libraries(matcheck_conformance PUBLIC matcheck_test_support)
matcheck_add_warnings(matcheck_conformance)

add_executable(matcheck_selftest main.cpp)
set_target_properties(matcheck_selftest PROPERTIES OUTPUT_NAME matcheck-selftest
                                                   RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(matcheck_selftest PRIVATE -Og -fno-fast-math)
target_compile_definitions(matcheck_selftest PRIVATE MATCHECK_VERSION="${PROJECT_VERSION}"
                                                     CL_TARGET_OPENCL_VERSION=120)
target_include_directories(matcheck_selftest PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(matcheck_selftest PRIVATE matcheck_conformance matcheck::matcheck)
matcheck_add_warnings(matcheck_selftest)
foreach(device ${MATCHECK_DEVICES})
  target_sources(matcheck_selftest PRIVATE targets/${device}.cpp)
  target_compile_definitions(matcheck_selftest PRIVATE MATCHECK_SELFTEST_${device})
  target_link_libraries(matcheck_selftest PRIVATE matcheck::${device})
endforeach()
if(TARGET matcheck::opencl)
  target_link_libraries(matcheck_selftest PRIVATE OpenCL::OpenCL)
endif()
if(TARGET matcheck::cuda)
  target_link_libraries(matcheck_selftest PRIVATE CUDA::cudart)
endif()
if(MATCHECK_INSTALL)
  set_target_properties(matcheck_selftest PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}"
                                                     INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS matcheck_selftest)
endif()
