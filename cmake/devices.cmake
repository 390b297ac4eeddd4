# The device backends. Each is built if its packages are found, and a subproject builds only those
# that its parent links.
option(MATCHECK_USE_OPENCL "Build matcheck::opencl if OpenCL is found" ON)
option(MATCHECK_USE_CUDA "Build matcheck::cuda if the CUDA toolkit is found" ON)
option(MATCHECK_USE_ASCEND "Build matcheck::ascend, which needs no package" ON)
set(MATCHECK_CUDA_ARCHITECTURES "80;90"
    CACHE STRING "GPUs to compile for, oldest first; newer ones compile the last one's PTX")

set(MATCHECK_DEVICES)
if(MATCHECK_USE_OPENCL)
  find_package(OpenCL QUIET)
endif()
if(MATCHECK_USE_CUDA)
  find_package(CUDAToolkit 11.3 QUIET)
endif()

function(matcheck_add_component name)
  add_library(matcheck_${name} STATIC ${ARGN})
  add_library(matcheck::${name} ALIAS matcheck_${name})
  set_target_properties(matcheck_${name} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
  if(NOT PROJECT_IS_TOP_LEVEL AND NOT MATCHECK_INSTALL)
    set_target_properties(matcheck_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
  target_link_libraries(matcheck_${name} PUBLIC matcheck)
  matcheck_compile_as_library(matcheck_${name})
  if(NOT name STREQUAL "device")
    target_link_libraries(matcheck_${name} PRIVATE matcheck_device)
    set(MATCHECK_DEVICES ${MATCHECK_DEVICES} ${name} PARENT_SCOPE)
  endif()
endfunction()

if(MATCHECK_USE_OPENCL AND OpenCL_FOUND)
  set(source "")
  file(STRINGS src/kernels/all.h parts REGEX "^#include")
  list(TRANSFORM parts REPLACE "#include \"(kernels/.*)\"" "src/\\1")
  list(TRANSFORM parts REPLACE "#include \"(matcheck/.*)\"" "include/\\1")
  foreach(part src/opencl/prelude.cl src/kernels/launch.h ${parts})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/kernels/all.h ${part})
    file(READ ${part} text)
    string(APPEND source "R\"matcheck(${text})matcheck\"\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/opencl_source.inc CONTENT "@source@" @ONLY)
  matcheck_add_component(opencl src/opencl/opencl.cpp)
  target_include_directories(matcheck_opencl PRIVATE ${PROJECT_BINARY_DIR}/generated)
  target_compile_definitions(matcheck_opencl PRIVATE CL_TARGET_OPENCL_VERSION=120)
  target_link_libraries(matcheck_opencl PRIVATE OpenCL::OpenCL)
endif()

# nvcc is called directly: enabling the CUDA language here would force it on every parent project.
function(matcheck_compile_cuda source object)
  set(flags -std=c++17 -O3 -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src -Xcompiler=-fPIC)
  foreach(architecture ${MATCHECK_CUDA_ARCHITECTURES})
    list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
  endforeach()
  list(GET MATCHECK_CUDA_ARCHITECTURES -1 newest)
  if(MATCHECK_WARNINGS_AS_ERRORS)
    list(APPEND flags -Werror=all-warnings)
  endif()
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} -gencode=arch=compute_${newest},code=compute_${newest}
            -MD -MF ${object}.d -c ${source} -o ${object}
    DEPENDS ${source}
    DEPFILE ${object}.d)
endfunction()

if(MATCHECK_USE_CUDA AND CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  matcheck_compile_cuda(${PROJECT_SOURCE_DIR}/src/cuda/kernels.cu ${PROJECT_BINARY_DIR}/cuda_kernels.o)
  matcheck_add_component(cuda src/cuda/cuda.cpp src/cuda/cuda_device.cpp src/cuda/known_answer.cpp
                         ${PROJECT_BINARY_DIR}/cuda_kernels.o)
  set_target_properties(matcheck_cuda PROPERTIES UNITY_BUILD ON)
  # The Python package must import on a machine that lacks the toolkit.
  if(SKBUILD)
    target_link_libraries(matcheck_cuda PRIVATE CUDA::cudart_static)
  else()
    target_link_libraries(matcheck_cuda PRIVATE CUDA::cudart)
  endif()
endif()

if(MATCHECK_USE_ASCEND AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  set(sources ascend ascend_runtime booking chosen_rows derivation known_answer loader matrix_sums
              operators program recipes screen sums values verdicts)
  list(TRANSFORM sources REPLACE "(.+)" "src/ascend/\\1.cpp")
  matcheck_add_component(ascend ${sources})
  set_target_properties(matcheck_ascend PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(matcheck_ascend PRIVATE ${CMAKE_DL_LIBS})
endif()

if(MATCHECK_DEVICES)
  matcheck_add_component(
    device src/device/accelerator.cpp src/device/host_transfers.cpp src/device/readback.cpp
    src/device/device_session.cpp src/device/kernel_runtime.cpp src/device/screen_launches.cpp
    src/device/tensor_set.cpp)
  # Each of these small files would compile fmt again.
  set_target_properties(matcheck_device PROPERTIES UNITY_BUILD ON)
endif()
if(PROJECT_IS_TOP_LEVEL)
  message(STATUS "matcheck: device backends: ${MATCHECK_DEVICES}")
endif()
