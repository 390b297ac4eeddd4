add_library(
  matcheck_stand_in_objects OBJECT
  stand_in/descriptors.cpp stand_in/elements.cpp stand_in/elementwise.cpp stand_in/executors.cpp
  stand_in/products.cpp stand_in/reductions.cpp stand_in/runtime.cpp stand_in/streams.cpp)
set_target_properties(matcheck_stand_in_objects PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON)
target_include_directories(matcheck_stand_in_objects PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(matcheck_stand_in_objects PUBLIC cxx_std_20)
target_compile_options(matcheck_stand_in_objects PRIVATE -O3 -fno-semantic-interposition -fno-math-errno -fno-sanitize=all)
matcheck_add_warnings(matcheck_stand_in_objects)

# A folder like $ASCEND_HOME_PATH, in which one stand-in library goes by the given names.
function(matcheck_add_cann release)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${release}/lib64)
  add_library(matcheck_stand_in_${release} SHARED)
  target_link_libraries(matcheck_stand_in_${release} PRIVATE matcheck_stand_in_objects)
  set_target_properties(matcheck_stand_in_${release} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
  file(MAKE_DIRECTORY ${folder})
  foreach(name ${ARGN})
    file(CREATE_LINK libmatcheck_stand_in_${release}.so ${folder}/lib${name}.so SYMBOLIC)
  endforeach()
endfunction()
matcheck_add_cann(current acl_rt nnopbase opapi_math opapi_nn)
matcheck_add_cann(old ascendcl nnopbase opapi)
target_link_options(matcheck_stand_in_old PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/stand_in/old_release.map)
matcheck_add_cann(bare acl_rt nnopbase)
target_include_directories(matcheck_stand_in_current SYSTEM INTERFACE stand_in/include)

add_executable(matcheck_ascend_tests ascend_test.cpp cost_test.cpp f16_unit_test.cpp graph_test.cpp
                                     recipe_test.cpp ../conformance/targets/ascend.cpp)
set_target_properties(matcheck_ascend_tests PROPERTIES UNITY_BUILD ON)
# The self-test has it too, and clang-tidy must see it once.
set_source_files_properties(../conformance/targets/ascend.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(matcheck_ascend_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(matcheck_ascend_tests PRIVATE -Og)
target_link_libraries(matcheck_ascend_tests PRIVATE matcheck_conformance matcheck_checks matcheck::ascend
                                                    matcheck_stand_in_current)
add_dependencies(matcheck_ascend_tests matcheck_selftest matcheck_stand_in_old matcheck_stand_in_bare)
matcheck_add_warnings(matcheck_ascend_tests)

add_executable(example_ascend ${PROJECT_SOURCE_DIR}/docs/examples/ascend.cpp)
target_link_libraries(example_ascend PRIVATE matcheck::ascend matcheck_stand_in_current)
matcheck_add_warnings(example_ascend)

function(matcheck_add_ascend_test name release setting)
  add_test(NAME ascend.${name} COMMAND ${ARGN})
  set_tests_properties(ascend.${name} PROPERTIES LABELS ascend ENVIRONMENT
                       "ASCEND_HOME_PATH=${CMAKE_CURRENT_BINARY_DIR}/${release};${setting}")
endfunction()
set(selftest matcheck_selftest --backend ascend)
matcheck_add_ascend_test(failures current "" matcheck_ascend_tests --gtest_brief=1)
matcheck_add_ascend_test(example current "" example_ascend)
matcheck_add_ascend_test(example_310p current MATCHECK_STAND_IN_CHIP=Ascend310P3 example_ascend)
matcheck_add_ascend_test(a2 current "" ${selftest} --device 1)
matcheck_add_ascend_test(310p current MATCHECK_STAND_IN_CHIP=Ascend310P3 ${selftest} --filter /f16_to_)
matcheck_add_ascend_test(saturating current MATCHECK_STAND_IN_SATURATES=1 ${selftest} --filter f32_to_f32)
matcheck_add_ascend_test(old_release old "" ${selftest} --filter this_device)
matcheck_add_ascend_test(vector_recipe old "" ${selftest} --filter sensitivity)
matcheck_add_ascend_test(no_operators bare "" ${selftest} --filter bf16_to_bf16)
# A backend that only downloads would pass too.
set_tests_properties(ascend.a2 ascend.vector_recipe PROPERTIES FAIL_REGULAR_EXPRESSION "without operators|SKIPPED")
