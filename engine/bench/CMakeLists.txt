weft_library(kernel_bench
  SOURCES cases.cc kernel_bench.cc workbench.cc
  PUBLIC weft::model
  PRIVATE fmt::fmt)
