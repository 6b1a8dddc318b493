weft_test(weights
  SOURCES quantization_test.cc safetensors_test.cc sharding_test.cc
  LIBRARIES weft::weights)
