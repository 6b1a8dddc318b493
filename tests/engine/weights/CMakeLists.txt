weft_test(weights SOURCES safetensors_test.cc sharding_test.cc LIBRARIES weft::weights)
