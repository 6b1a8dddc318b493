weft_library(test_fake_model PUBLIC weft::step weft::test_support)
weft_test(scheduler SOURCES scheduler_test.cc LIBRARIES weft::scheduler weft::test_fake_model)
