find_package(benchmark REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(Threads REQUIRED)

# What matcheck is measured against gets every instruction of this machine.
add_library(matcheck_rivals STATIC rivals/eigen_rules.cpp rivals/four_bit.cpp rivals/read.cpp)
target_compile_options(matcheck_rivals PRIVATE -march=native $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
target_link_libraries(matcheck_rivals PRIVATE Eigen3::Eigen)

add_executable(matcheck_bench speed/decode.cpp speed/hard_inputs.cpp speed/main.cpp speed/one_shot.cpp
                              speed/overhead.cpp speed/scaling.cpp speed/streaming.cpp)
target_link_libraries(matcheck_bench PRIVATE benchmark::benchmark matcheck_rivals)

add_executable(matcheck_study study/alarms.cpp study/causes.cpp study/detection.cpp study/limits.cpp
                              study/main.cpp)
target_link_libraries(matcheck_study PRIVATE fmt::fmt-header-only matcheck_rivals)

add_executable(matcheck_small_call speed/small_call.cpp)

foreach(target matcheck_rivals matcheck_bench matcheck_study matcheck_small_call)
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PRIVATE matcheck_openblas_kernel matcheck::matcheck Threads::Threads)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
  matcheck_add_warnings(${target})
endforeach()

if(TARGET matcheck::cuda AND TARGET CUDA::cublas)
  matcheck_compile_cuda(${CMAKE_CURRENT_SOURCE_DIR}/rivals/cuda_read.cu ${CMAKE_CURRENT_BINARY_DIR}/cuda_read.o)
  add_executable(matcheck_cuda_bench speed/cuda.cpp speed/cuda_gpu.cpp speed/cuda_products.cpp
                                     speed/cuda_targets.cpp ${CMAKE_CURRENT_BINARY_DIR}/cuda_read.o)
  set_target_properties(matcheck_cuda_bench PROPERTIES UNITY_BUILD ON)
  target_include_directories(matcheck_cuda_bench PRIVATE .)
  target_link_libraries(matcheck_cuda_bench PRIVATE matcheck::cuda matcheck_test_support CUDA::cudart
                                                    CUDA::cublas CUDA::cublasLt fmt::fmt-header-only)
  matcheck_add_warnings(matcheck_cuda_bench)
endif()
