weft_library(kernels_cuda
  SOURCES
    activation.cu
    attention/attention.cu
    attention/decode.cu
    attention/prefill.cu
    copy_blocks.cu
    launcher.cc
    link_stand_in.cu
    lookup.cu
    norm.cu
    peer.cu
    probe.cu
    rotary.cu
    row_layout.cc
    sampling.cu
    transpose.cu
  PUBLIC weft::kernels_core CUDA::cudart_static CUDA::cublasLt
  PRIVATE CUTLASS::headers fmt::fmt)
target_compile_options(weft_kernels_cuda PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
set_source_files_properties(launcher.cc PROPERTIES
  COMPILE_DEFINITIONS WEFT_HAS_ADA_CODE=$<BOOL:${WEFT_CUDA_ADA}>)
add_subdirectory(gemm)
