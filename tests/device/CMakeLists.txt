weft_library(test_device SOURCES device_test.cc PUBLIC weft::backend weft::test_support)

add_library(weft_test_on_cpu OBJECT on_cpu.cc)
target_link_libraries(weft_test_on_cpu PUBLIC weft::test_device weft::backend_cpu hwy::hwy)
if(WEFT_CUDA)
  add_library(weft_test_on_cuda OBJECT on_cuda.cc)
  target_link_libraries(weft_test_on_cuda PUBLIC weft::test_device weft::backend_cuda weft::kernels_cuda)
endif()
