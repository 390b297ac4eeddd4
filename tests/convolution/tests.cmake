set(convolution_tests convolution/arguments_test.cpp convolution/case.cpp convolution/onednn.cpp
                      convolution/results_test.cpp)

if(TARGET matcheck::opencl)
  add_executable(matcheck_convolution_opencl_tests convolution/case.cpp convolution/opencl_test.cpp)
  set_target_properties(matcheck_convolution_opencl_tests PROPERTIES UNITY_BUILD ON)
  target_compile_options(matcheck_convolution_opencl_tests PRIVATE -Og)
  target_compile_definitions(matcheck_convolution_opencl_tests PRIVATE CL_TARGET_OPENCL_VERSION=120)
  target_link_libraries(matcheck_convolution_opencl_tests PRIVATE matcheck_checks matcheck::opencl OpenCL::OpenCL)
  matcheck_add_warnings(matcheck_convolution_opencl_tests)
  add_test(NAME opencl.convolution COMMAND matcheck_convolution_opencl_tests --gtest_brief=1)
  set_tests_properties(opencl.convolution PROPERTIES LABELS opencl)
endif()
