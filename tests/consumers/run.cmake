# Builds and runs the consumer project named ROUTE, with the flags of a demanding runtime.
set(work "${BINARY_DIR}/consumers/${ROUTE}")
file(REMOVE_RECURSE "${work}")

macro(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endmacro()

set(expected_backend reference)
if(ROUTE STREQUAL "fetch_content")
  set(matcheck "${work}/repository")
  run("${SOURCE_DIR}/cmake/snapshot.sh" "${matcheck}")
elseif(ROUTE STREQUAL "add_subdirectory")
  set(matcheck "${SOURCE_DIR}")
else()
  # Moved after installation, as packages are.
  set(matcheck "${work}/moved")
  run("${CMAKE_COMMAND}" --install "${BINARY_DIR}" --prefix "${work}/installed" OUTPUT_QUIET)
  file(RENAME "${work}/installed" "${matcheck}")
endif()
if(ROUTE STREQUAL "pkg_config")
  function(run_c_program source package)
    file(GLOB_RECURSE description "${matcheck}/${package}.pc")
    execute_process(COMMAND pkg-config --cflags --libs "${description}" OUTPUT_VARIABLE flags
                    COMMAND_ERROR_IS_FATAL ANY)
    separate_arguments(flags UNIX_COMMAND "${flags}")
    run(cc -std=c99 -pedantic -Wall -Wextra -Werror "${CMAKE_CURRENT_LIST_DIR}/pkg_config/${source}.c"
        ${flags} -o "${work}/${source}")
    run("${work}/${source}" WORKING_DIRECTORY "${work}")
  endfunction()
  run_c_program(consumer matcheck)
  file(GLOB_RECURSE library "${matcheck}/libmatcheck.so")
  cmake_path(GET library PARENT_PATH folder)
  set(ENV{LD_LIBRARY_PATH} "${folder}")
  run_c_program(runtime matcheck-shared)
  find_program(promtool promtool)
  if(promtool)
    run("${promtool}" check metrics INPUT_FILE "${work}/metrics.txt")
  endif()
  return()
endif()
if(HAS_HIGHWAY AND ROUTE MATCHES "find_package|add_subdirectory")
  set(expected_backend simd)
endif()

# Two routes compile the library again. One SIMD target is enough for that, and so is one optimised build.
set(flags "-O2 -DHWY_DISABLED_TARGETS=-1-HWY_SSE4-HWY_NEON-HWY_EMU128-HWY_SCALAR")
if(ROUTE STREQUAL "fetch_content")
  set(flags -O0)
endif()

set(ENV{CMAKE_PREFIX_PATH} "${PREFIX_PATH}")
string(REPLACE "," ";" devices "${DEVICES}")
file(WRITE "${work}/devices.cmake" "set(DEVICES ${devices} CACHE STRING \"\")")
run("${CMAKE_COMMAND}" -C "${work}/devices.cmake" -S "${CMAKE_CURRENT_LIST_DIR}/${ROUTE}" -B "${work}/build" -G "${GENERATOR}"
    "-DCMAKE_CXX_COMPILER=${COMPILER}" "-DMATCHECK=${matcheck}"
    -DMATCHECK_ALWAYS_OPTIMIZE=OFF --no-warn-unused-cli
    "-DCMAKE_CXX_FLAGS=${flags} -ffast-math -fno-exceptions -fno-rtti -Wall -Wextra -Werror")
run("${CMAKE_COMMAND}" --build "${work}/build")
run("${work}/build/consumer" ${expected_backend})
