weft_test(schedule SOURCES driver_test.cc plan_test.cc tuner_test.cc
  LIBRARIES weft::overlap weft::backend_cpu weft::kernels_cpu)

weft_library(test_matmul_cases PUBLIC weft::test_group fmt::fmt)
weft_device_test(matmul GROUP
  SOURCES collective_matmul_test.cc ordered_sums_test.cc projection_mlp_test.cc
  LIBRARIES weft::test_matmul_cases)
