weft_test(executor SOURCES executor_test.cc layout_test.cc
  LIBRARIES weft::executor weft::backend_cpu)
