weft_library(kernels_cuda
  SOURCES
    activation.cu
    attention/attention.cu
    attention/decode.cu
    attention/prefill.cu
    cap_logits.cu
    copy_blocks.cu
    early_loads.cc
    expert_rows.cu
    hold_back.cu
    launcher.cc
    link_stand_in.cu
    lookup.cu
    norm.cu
    ordered_sum.cu
    packing.cu
    peer.cu
    probe.cu
    rotary.cu
    routing.cu
    row_layout.cc
    sampling.cu
    tensor_map.cc
    transpose.cu
  PUBLIC weft::kernels_core CUDA::cudart_static CUDA::cublasLt
  PRIVATE $<BUILD_INTERFACE:CUTLASS::headers> fmt::fmt)
target_compile_options(weft_kernels_cuda PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
target_compile_definitions(weft_kernels_cuda PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:WEFT_HAS_ADA_CODE=$<BOOL:${WEFT_CUDA_ADA}>>
  $<$<COMPILE_LANGUAGE:CXX>:WEFT_HAS_HOPPER_CODE=$<BOOL:${WEFT_CUDA_HOPPER}>>)

# Kernels for some GPUs only.
function(weft_kernel_objects name architectures)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
  target_include_directories(${name} PRIVATE
    $<TARGET_PROPERTY:weft_kernels_cuda,INCLUDE_DIRECTORIES>)
  target_compile_options(${name} PRIVATE --expt-relaxed-constexpr)
  target_link_libraries(${name} PRIVATE CUTLASS::headers)
  target_sources(weft_kernels_cuda PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

set(hopper ${WEFT_CUDA_ARCHITECTURES})
list(FILTER hopper INCLUDE REGEX "^90a")

add_subdirectory(gemm)

if(WEFT_CUDA_HOPPER)
  weft_kernel_objects(weft_attention_hopper "${hopper}"
    attention/hopper/invariant.cu attention/hopper/prefill.cu)
endif()
set_source_files_properties(attention/attention.cu PROPERTIES
  COMPILE_DEFINITIONS WEFT_HAS_HOPPER_CODE=$<BOOL:${WEFT_CUDA_HOPPER}>)
