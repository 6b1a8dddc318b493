weft_library(kernels_cpu
  SOURCES
    attention.cc
    gemm.cc
    row_io.cc
    thread_pool.cc
  PUBLIC weft::kernels_core Threads::Threads
  PRIVATE hwy::hwy)
