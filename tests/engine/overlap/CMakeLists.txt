weft_test(schedule SOURCES driver_test.cc plan_test.cc tuner_test.cc
  LIBRARIES weft::overlap weft::backend_cpu weft::kernels_cpu)
