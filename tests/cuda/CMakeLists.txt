# The CUDA backend's own source, on a stand-in for the runtime and with its kernels run on the host.
add_library(
  matcheck_cuda_stand_in STATIC stand_in/blocks.cpp stand_in/calls.cpp stand_in/devices.cpp
  stand_in/launches.cpp stand_in/memory.cpp stand_in/mma.cpp stand_in/streams.cpp)
set_target_properties(matcheck_cuda_stand_in PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(matcheck_cuda_stand_in PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(matcheck_cuda_stand_in SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_features(matcheck_cuda_stand_in PUBLIC cxx_std_20)
# Fortified, sanitized and shadowed stacks all object to fibers.
set(fiber_flags -O2 -fno-fast-math -fno-sanitize=all -U_FORTIFY_SOURCE -fcf-protection=none)
target_compile_options(matcheck_cuda_stand_in PRIVATE ${fiber_flags})
target_link_libraries(matcheck_cuda_stand_in PUBLIC Threads::Threads)
matcheck_add_warnings(matcheck_cuda_stand_in)

# Compiles a .cu file for the host. A misaligned access traps, as on a GPU.
function(matcheck_emulate_cuda target source)
  add_library(${target} STATIC ${source})
  set_source_files_properties(${source} PROPERTIES LANGUAGE CXX)
  # The file is not C++ that clang-tidy could judge.
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(
    ${target} PRIVATE -xc++ -include ${CMAKE_CURRENT_SOURCE_DIR}/stand_in/shim.h ${fiber_flags}
                      -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error)
  target_link_libraries(${target} PUBLIC matcheck_cuda_stand_in)
endfunction()
matcheck_emulate_cuda(matcheck_cuda_emulated_kernels ${PROJECT_SOURCE_DIR}/src/cuda/kernels.cu)
matcheck_emulate_cuda(matcheck_cuda_probe_kernels probe_kernels.cu)

get_target_property(backend_sources matcheck_cuda SOURCES)
list(FILTER backend_sources INCLUDE REGEX "\\.cpp$")
list(TRANSFORM backend_sources PREPEND ${PROJECT_SOURCE_DIR}/)
add_library(matcheck_cuda_emulated STATIC ${backend_sources})
set_target_properties(matcheck_cuda_emulated PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(matcheck_cuda_emulated PUBLIC matcheck_device matcheck_cuda_emulated_kernels)
matcheck_compile_as_library(matcheck_cuda_emulated)

add_library(matcheck_cuda_target OBJECT ../conformance/targets/cuda.cpp)
target_compile_options(matcheck_cuda_target PRIVATE -Og)
target_link_libraries(matcheck_cuda_target PUBLIC matcheck_conformance matcheck_cuda_emulated)
matcheck_add_warnings(matcheck_cuda_target)

add_executable(matcheck_cuda_selftest ../conformance/main.cpp)
set_target_properties(matcheck_cuda_selftest PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(matcheck_cuda_selftest PRIVATE -Og)
target_compile_definitions(matcheck_cuda_selftest PRIVATE MATCHECK_VERSION="${PROJECT_VERSION}"
                                                          MATCHECK_SELFTEST_cuda)
target_link_libraries(matcheck_cuda_selftest PRIVATE matcheck_cuda_target)
matcheck_add_warnings(matcheck_cuda_selftest)

add_executable(matcheck_cuda_tests capture_test.cpp cuda_test.cpp monitor_test.cpp
                                   stand_in_test.cpp tensor_core_test.cpp)
set_target_properties(matcheck_cuda_tests PROPERTIES UNITY_BUILD ON)
target_include_directories(matcheck_cuda_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(matcheck_cuda_tests PRIVATE -Og)
target_link_libraries(matcheck_cuda_tests PRIVATE matcheck_cuda_target matcheck_cuda_probe_kernels
                                                  matcheck_checks fmt::fmt-header-only)
matcheck_add_warnings(matcheck_cuda_tests)

function(matcheck_add_cuda_test name)
  add_test(NAME cuda_emulation.${name} COMMAND ${ARGN})
  set_tests_properties(cuda_emulation.${name} PROPERTIES LABELS cuda_emulation)
endfunction()
set(selftest matcheck_cuda_selftest --backend cuda)
matcheck_add_cuda_test(runtime matcheck_cuda_tests --gtest_brief=1)
# The whole suite takes three minutes here, so these are samples of it.
foreach(group comparisons monitors operations quantized_weights resources row_shares sensitivity
              this_device)
  matcheck_add_cuda_test(${group} ${selftest} --device 1 --filter ${group}/)
endforeach()
matcheck_add_cuda_test(bf16 ${selftest} --filter /bf16_to_bf16)
matcheck_add_cuda_test(f16_overflow ${selftest} --filter fp16_output)
foreach(types f64_to_f64 f32_to_f32 f16_to_f16 e4m3fn_to_bf16 i8_to_i32)
  matcheck_add_cuda_test(wrong_${types} ${selftest} --filter /${types}/m)
endforeach()
