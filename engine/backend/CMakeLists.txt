weft_library(backend
  SOURCES arena.cc communicator.cc mapped_peers.cc peer_handle.cc peer_rule.cc
  PUBLIC weft::kernels_core
  PRIVATE fmt::fmt)

add_subdirectory(cpu)
if(WEFT_CUDA)
  add_subdirectory(cuda)
endif()
