weft_library(backend PUBLIC weft::kernels_core)

add_subdirectory(cpu)
if(WEFT_CUDA)
  add_subdirectory(cuda)
endif()
