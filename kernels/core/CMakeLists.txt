weft_library(kernels_core
  SOURCES
    activation.cc
    attention.cc
    check.cc
    copy_blocks.cc
    dtype.cc
    expert_blocks.cc
    experts.cc
    gated_gemm.cc
    gemm.cc
    lookup.cc
    norm.cc
    rotary.cc
    sampling.cc
    transpose.cc
    weight_only.cc
  PRIVATE fmt::fmt)
