weft_library(kernels_cuda
  SOURCES
    attention/attention.cu
    attention/decode.cu
    attention/prefill.cu
    launcher.cc
  PUBLIC weft::kernels_core CUDA::cudart_static CUDA::cublasLt
  PRIVATE CUTLASS::headers fmt::fmt)
target_compile_options(weft_kernels_cuda PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
