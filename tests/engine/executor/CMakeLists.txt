weft_test(executor SOURCES executor_test.cc LIBRARIES weft::executor weft::backend_cpu)
