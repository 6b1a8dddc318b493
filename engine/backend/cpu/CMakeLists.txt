weft_library(backend_cpu
  SOURCES
    cpu_device.cc
    cpu_peers.cc
    cpu_stream.cc
    host_memory.cc
    ordered_sum.cc
    shared_barrier.cc
    shared_memory.cc
    shared_memory_group.cc
  PUBLIC weft::backend
  PRIVATE weft::kernels_cpu fmt::fmt)
