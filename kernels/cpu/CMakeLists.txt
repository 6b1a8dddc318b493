weft_library(kernels_cpu
  SOURCES
    activation.cc
    attention.cc
    copy_blocks.cc
    gemm.cc
    lookup.cc
    norm.cc
    normalizer.cc
    rotary.cc
    row_io.cc
    sampling.cc
    thread_pool.cc
    transpose.cc
  PUBLIC weft::kernels_core Threads::Threads
  PRIVATE hwy::hwy)
