# `cmake/dev.sh integrations` fetches these libraries. Their own CMake packages ask for Vulkan and
# for a newer CMake, which the tests do not need.
find_package(MPI REQUIRED COMPONENTS CXX)
find_path(MATCHECK_GGML_INCLUDE_DIR ggml-cpu.h REQUIRED)
find_path(MATCHECK_EXECUTORCH_INCLUDE_DIR executorch/runtime/core/exec_aten/exec_aten.h REQUIRED)

function(matcheck_add_integration name)
  add_executable(matcheck_${name}_test ${name}_test.cpp)
  target_compile_options(matcheck_${name}_test PRIVATE -O1)
  target_link_libraries(matcheck_${name}_test PRIVATE matcheck_checks matcheck::matcheck)
  foreach(library ${ARGN})
    find_library(MATCHECK_${library}_LIBRARY ${library} REQUIRED)
    target_link_libraries(matcheck_${name}_test PRIVATE ${MATCHECK_${library}_LIBRARY})
  endforeach()
  matcheck_add_warnings(matcheck_${name}_test)
endfunction()

matcheck_add_integration(ggml ggml-cpu ggml-base)
target_sources(matcheck_ggml_test PRIVATE ggml_attention_test.cpp)
target_include_directories(matcheck_ggml_test SYSTEM PRIVATE ${MATCHECK_GGML_INCLUDE_DIR})
add_test(NAME integration.ggml COMMAND matcheck_ggml_test)

add_test(NAME integration.ggml_header_only
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -fno-exceptions -fno-rtti -ffast-math
                 -I${PROJECT_SOURCE_DIR}/include -I${MATCHECK_GGML_INCLUDE_DIR} -include matcheck/adapters/ggml.h
                 -x c++ /dev/null)

matcheck_add_integration(ggml_f16 ggml-cpu ggml-base)
target_include_directories(matcheck_ggml_f16_test SYSTEM PRIVATE ${MATCHECK_GGML_INCLUDE_DIR})
add_test(NAME integration.ggml_f16 COMMAND matcheck_ggml_f16_test)

# llama.cpp with a ggml for this processor, whose CPU backend is a module.
set(MATCHECK_LLAMA_DIR ${PROJECT_SOURCE_DIR}/build/packages/llama CACHE PATH "What fetch_llama makes")
add_library(matcheck_llama INTERFACE)
target_include_directories(matcheck_llama SYSTEM INTERFACE ${MATCHECK_GGML_INCLUDE_DIR})
target_include_directories(matcheck_llama INTERFACE ..)
target_link_directories(matcheck_llama INTERFACE ${MATCHECK_LLAMA_DIR}/lib)
target_link_libraries(matcheck_llama INTERFACE -lllama -lggml -lggml-base)

add_library(matcheck_faulty_kernels SHARED faulty_kernels.cpp)
target_include_directories(matcheck_faulty_kernels SYSTEM PRIVATE ${MATCHECK_GGML_INCLUDE_DIR})
matcheck_add_warnings(matcheck_faulty_kernels)

add_library(matcheck_whole_log SHARED whole_log.cpp)
matcheck_add_warnings(matcheck_whole_log)

matcheck_add_integration(llama)
add_dependencies(matcheck_llama_test matcheck_whole_log)
target_link_libraries(matcheck_llama_test PRIVATE matcheck_faulty_kernels matcheck_llama)
add_test(NAME llama COMMAND matcheck_llama_test)
# Threads that spin would take minutes on a busy machine.
set_tests_properties(llama PROPERTIES LABELS llama TIMEOUT 900 ENVIRONMENT OMP_WAIT_POLICY=passive)

add_executable(matcheck_llama_bench ${PROJECT_SOURCE_DIR}/bench/llama/overhead.cpp)
target_link_libraries(matcheck_llama_bench PRIVATE matcheck_llama matcheck::matcheck fmt::fmt-header-only)
matcheck_add_warnings(matcheck_llama_bench)

matcheck_add_integration(executorch executorch_kernels_optimized executorch)
target_include_directories(
  matcheck_executorch_test SYSTEM
  PRIVATE ${MATCHECK_EXECUTORCH_INCLUDE_DIR}
          ${MATCHECK_EXECUTORCH_INCLUDE_DIR}/executorch/runtime/core/portable_type/c10)
target_compile_definitions(matcheck_executorch_test PRIVATE C10_USING_CUSTOM_GENERATED_MACROS)
add_test(NAME integration.executorch COMMAND matcheck_executorch_test)

matcheck_add_integration(mpi)
target_link_libraries(matcheck_mpi_test PRIVATE MPI::MPI_CXX)
target_compile_definitions(matcheck_mpi_test PRIVATE OMPI_SKIP_MPICXX)
add_test(NAME integration.mpi
         COMMAND ${MPIEXEC_EXECUTABLE} -n 2 --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,tcp
                 --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo $<TARGET_FILE:matcheck_mpi_test>)

# The library's headers and the tests of its threads, under ThreadSanitizer.
add_executable(matcheck_tsan_test ../runtime/monitor_test.cpp ${matcheck_sources})
target_compile_options(matcheck_tsan_test PRIVATE -O1 -g1 -fsanitize=thread)
target_link_options(matcheck_tsan_test PRIVATE -fsanitize=thread)
target_link_libraries(matcheck_tsan_test PRIVATE matcheck_checks fmt::fmt-header-only)
set_target_properties(matcheck_tsan_test PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
# Older sanitizers cannot map their memory under a recent kernel's address randomisation.
add_test(NAME integration.tsan COMMAND setarch ${CMAKE_HOST_SYSTEM_PROCESSOR} -R $<TARGET_FILE:matcheck_tsan_test>
                                       --gtest_filter=*Threads*)

set_tests_properties(integration.ggml integration.ggml_f16 integration.ggml_header_only
                     integration.executorch integration.mpi integration.tsan
                     PROPERTIES LABELS integration TIMEOUT 600)
