weft_library(test_fake_model PUBLIC weft::step weft::test_support)
weft_test(scheduler
  SOURCES random_traffic_test.cc rig.cc scheduler_test.cc
  LIBRARIES weft::scheduler weft::test_fake_model)
