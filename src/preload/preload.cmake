# The preload library, in two parts. The hooks are in every process of a run, and need only libc.
# They load the checker at the first product, so that a program gets its own C++ library.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT matcheck_IS_TOP_LEVEL OR CMAKE_EXE_LINKER_FLAGS MATCHES "-static( |$)")
  return()
endif()
set(here ${CMAKE_CURRENT_LIST_DIR})
add_library(matcheck_preload MODULE ${here}/hooks/blas.cpp ${here}/hooks/ggml.cpp ${here}/hooks/loader.cpp)
target_compile_features(matcheck_preload PRIVATE cxx_std_20)
target_compile_options(matcheck_preload PRIVATE -fno-exceptions -fasynchronous-unwind-tables)
target_link_options(matcheck_preload PRIVATE LINKER:--as-needed)

add_library(matcheck_checker MODULE ${here}/checker/blas.cpp ${here}/checker/exports.cpp ${here}/checker/ggml.cpp
                                    ${here}/checker/records.cpp ${here}/checker/settings.cpp)
target_include_directories(matcheck_checker PRIVATE ${here}/checker/ggml)
target_link_libraries(matcheck_checker PRIVATE matcheck nlohmann_json::nlohmann_json)
target_link_options(matcheck_checker PRIVATE LINKER:--version-script=${here}/checker/exports.map
                                             LINKER:--gc-sections)
add_dependencies(matcheck_preload matcheck_checker)

foreach(target matcheck_preload matcheck_checker)
  matcheck_compile_as_library(${target})
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON INSTALL_RPATH_USE_LINK_PATH ON)
endforeach()
if(BUILD_SHARED_LIBS)
  set_target_properties(matcheck_checker PROPERTIES INSTALL_RPATH $ORIGIN)
endif()
if(MATCHECK_INSTALL)
  install(TARGETS matcheck_preload matcheck_checker LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
