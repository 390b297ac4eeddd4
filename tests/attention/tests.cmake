set(attention_tests attention/arguments_test.cpp attention/causes_test.cpp attention/judging_test.cpp)
