weft_library(kernels_core
  SOURCES
    check.cc
    dtype.cc
  PRIVATE fmt::fmt)
