set(attention_tests)
