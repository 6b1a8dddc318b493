target_sources(weft_kernels_cuda PRIVATE
  blas.cc gather_columns.cu gemm.cc packed_gemm.cc panel/ampere.cu panel/plan.cc plan.cc
  scale_sums.cu streaming.cu tiled/plan.cc)

if(WEFT_CUDA_ADA OR WEFT_CUDA_HOPPER)
  # Hopper gets it too, to stand in for Ada.
  set(ada 89 ${hopper})
  weft_kernel_objects(weft_gemm_ada "${ada}" panel/ada.cu)
endif()

if(WEFT_CUDA_HOPPER)
  weft_kernel_objects(weft_gemm_hopper "${hopper}" panel/hopper_bytes.cu panel/hopper_nibbles.cu)

  function(weft_tiled_instance operands line_scales)
    set(instance "${CMAKE_CURRENT_BINARY_DIR}/tiled_${operands}_${line_scales}.cu")
    configure_file(tiled/instance.cu.in "${instance}" @ONLY)
    target_sources(weft_gemm_hopper PRIVATE "${instance}")
  endfunction()

  foreach(operands I8 F8 BF16 F16)
    weft_tiled_instance(${operands} false)
  endforeach()
  weft_tiled_instance(F8 true)
endif()
