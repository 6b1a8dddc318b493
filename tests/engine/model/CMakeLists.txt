weft_test(model SOURCES model_test.cc spec_test.cc LIBRARIES weft::model weft::backend_cpu)
