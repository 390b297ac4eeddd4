# The extension module of the Python package. pip drives this; see pyproject.toml.

# pip hides the notice about a slow build, so it must not be one.
if(NOT MATCHECK_HAS_HIGHWAY AND MATCHECK_USE_HIGHWAY)
  message(FATAL_ERROR "The Python package needs Highway 1.0 or later (Debian and Ubuntu: libhwy-dev)")
endif()
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "The Python package needs the headers of Python 3.11 or later "
                      "(Debian and Ubuntu: python3-dev)")
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(matcheck_python NOMINSIZE NB_SUPPRESS_WARNINGS bindings/module.cpp)
set_target_properties(matcheck_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(matcheck_python PRIVATE matcheck)
matcheck_compile_as_library(matcheck_python)
foreach(device cuda ascend)
  if(device IN_LIST MATCHECK_DEVICES)
    string(TOUPPER ${device} name)
    target_link_libraries(matcheck_python PRIVATE matcheck_${device})
    target_compile_definitions(matcheck_python PRIVATE MATCHECK_HAS_${name})
  endif()
endforeach()
install(TARGETS matcheck_python LIBRARY DESTINATION matcheck COMPONENT python)

add_custom_target(matcheck_wheel)
add_dependencies(matcheck_wheel matcheck_python)
if(TARGET matcheck_preload)
  # `matcheck run` looks for them beside the extension.
  set_target_properties(matcheck_preload matcheck_checker PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(matcheck_wheel matcheck_preload)
  install(TARGETS matcheck_preload matcheck_checker LIBRARY DESTINATION matcheck COMPONENT python)
endif()
