weft_library(kernels_cpu
  SOURCES
    activation.cc
    attention.cc
    attention_block.cc
    cap_logits.cc
    copy_blocks.cc
    dequantize.cc
    experts.cc
    gated_gemm.cc
    gemm.cc
    lookup.cc
    norm.cc
    normalizer.cc
    packed_gemm.cc
    packing.cc
    panel_decoder.cc
    rotary.cc
    row_io.cc
    sampling.cc
    thread_pool.cc
    transpose.cc
  PUBLIC weft::kernels_core Threads::Threads
  PRIVATE hwy::hwy)
