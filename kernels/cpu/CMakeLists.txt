weft_library(kernels_cpu
  SOURCES
    thread_pool.cc
  PUBLIC weft::kernels_core Threads::Threads
  PRIVATE hwy::hwy)
