weft_device_test(attention SOURCES attention_test.cc)
if(WEFT_CUDA)
  weft_test(attention_plan SOURCES attention_plan_test.cc LIBRARIES weft::kernels_cuda)
endif()
