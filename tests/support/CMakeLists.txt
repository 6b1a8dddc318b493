weft_library(test_support PUBLIC GTest::gmock)
