# The extension module of the Python package. pip drives this; see pyproject.toml.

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

# A static Highway is simply linked in. A shared one is left with nothing to provide.
if(MATCHECK_HAS_HIGHWAY)
  get_target_property(highway_type hwy::hwy TYPE)
endif()
if(highway_type STREQUAL "SHARED_LIBRARY" AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_library(matcheck_highway_runtime OBJECT highway_runtime.cpp)
  set_target_properties(matcheck_highway_runtime PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  # Without its definitions, Highway's header does not export the functions.
  target_include_directories(matcheck_highway_runtime SYSTEM
                             PRIVATE $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
  matcheck_compile_as_library(matcheck_highway_runtime)
  foreach(target matcheck_python matcheck_checker)
    if(TARGET ${target})
      target_sources(${target} PRIVATE $<TARGET_OBJECTS:matcheck_highway_runtime>)
      target_link_options(${target} PRIVATE LINKER:--as-needed)
    endif()
  endforeach()
endif()
