weft_library(kernels_core
  SOURCES
    attention.cc
    check.cc
    dtype.cc
    gemm.cc
  PRIVATE fmt::fmt)
