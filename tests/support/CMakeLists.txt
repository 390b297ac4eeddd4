function(matcheck_add_support target)
  add_library(${target} STATIC ${ARGN})
  # The model kernels say where they round; the compiler must not fuse those roundings away.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-fast-math)
  # They take most of the tests' time and are not under test, so sanitizer builds leave them fast.
  target_compile_options(${target} PRIVATE -O2 -fno-sanitize=all)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
  matcheck_add_warnings(${target})
endfunction()

# Tensors, data and kernels that the tests, the self-test and the benchmarks share.
matcheck_add_support(matcheck_test_support tensor.cpp data.cpp model_kernel.cpp modes.cpp
                     quantized.cpp random_case.cpp)
target_include_directories(matcheck_test_support PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_compile_features(matcheck_test_support PUBLIC cxx_std_20)
target_compile_definitions(matcheck_test_support PUBLIC MATCHECK_COMPILED)

if(TARGET PkgConfig::openblas)
  matcheck_add_support(matcheck_planted_causes planted_causes.cpp)
  target_link_libraries(matcheck_planted_causes PUBLIC matcheck_test_support)
  matcheck_add_support(matcheck_openblas_kernel openblas_kernel.cpp)
  target_link_libraries(matcheck_openblas_kernel PUBLIC matcheck_planted_causes PkgConfig::openblas)
endif()
