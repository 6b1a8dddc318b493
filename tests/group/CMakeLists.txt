weft_library(test_group SOURCES group_test.cc PUBLIC weft::overlap weft::test_support)

add_library(weft_group_on_cpu OBJECT as_threads.cc)
target_link_libraries(weft_group_on_cpu PUBLIC weft::test_group weft::backend_cpu)
if(WEFT_CUDA)
  add_library(weft_group_on_cuda OBJECT as_processes.cc)
  target_link_libraries(weft_group_on_cuda PUBLIC weft::test_group weft::backend_cuda)
endif()
