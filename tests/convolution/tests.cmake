set(convolution_tests)
