include(CMakePackageConfigHelpers)

set(matcheck_config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/matcheck)

install(DIRECTORY include/matcheck TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(TARGETS matcheck EXPORT matcheck-targets)
if(TARGET matcheck_shared)
  install(TARGETS matcheck_shared EXPORT matcheck-targets)
endif()
install(TARGETS matcheck_header_only EXPORT matcheck-header-only-targets)
set(export_sets matcheck-targets matcheck-header-only-targets)
if(MATCHECK_DEVICES)
  install(TARGETS matcheck_device EXPORT matcheck-targets)
endif()
foreach(device ${MATCHECK_DEVICES})
  install(TARGETS matcheck_${device} EXPORT matcheck-${device}-targets)
  list(APPEND export_sets matcheck-${device}-targets)
endforeach()
foreach(export_set ${export_sets})
  install(EXPORT ${export_set} NAMESPACE matcheck:: DESTINATION ${matcheck_config_dir})
endforeach()

configure_file(cmake/matcheck-config.cmake.in matcheck-config.cmake @ONLY)
write_basic_package_version_file(matcheck-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/matcheck-config.cmake
              ${PROJECT_BINARY_DIR}/matcheck-config-version.cmake
        DESTINATION ${matcheck_config_dir})

# Paths are relative to the file, so that the installation can be moved.
file(RELATIVE_PATH matcheck_prefix_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH matcheck_pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH matcheck_pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
if(MATCHECK_HAS_HIGHWAY)
  set(matcheck_pc_requires libhwy)
endif()
# A C compiler does not link the C++ library by itself.
set(matcheck_pc_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER matcheck_pc_runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
list(TRANSFORM matcheck_pc_runtime PREPEND -l)
list(JOIN matcheck_pc_runtime " " matcheck_pc_runtime)
# -lmatcheck would take the shared library, which a program must then find when it runs.
set(matcheck_pc_library -lmatcheck)
if(TARGET matcheck_shared)
  set(matcheck_pc_library -lmatcheck_static)
  file(CREATE_LINK libmatcheck.a ${PROJECT_BINARY_DIR}/libmatcheck_static.a SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/libmatcheck_static.a TYPE LIB)
endif()
configure_file(cmake/matcheck.pc.in matcheck.pc @ONLY)
set(matcheck_pc_library -lmatcheck)
set(matcheck_pc_requires "")
configure_file(cmake/matcheck.pc.in matcheck-shared.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/matcheck.pc ${PROJECT_BINARY_DIR}/matcheck-shared.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
