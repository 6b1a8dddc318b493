weft_test(model
  SOURCES attention_cost_test.cc linear_loader_test.cc model_test.cc rope_test.cc spec_test.cc
  LIBRARIES weft::model weft::backend_cpu)
