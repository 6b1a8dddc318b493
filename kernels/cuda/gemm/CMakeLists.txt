target_sources(weft_kernels_cuda PRIVATE blas.cc gemm.cc plan.cc scale_sums.cu streaming.cu)

# An instance of the CUTLASS kernel takes a minute to compile, so each gets a file of its own.
function(weft_tiled_instance operands tile)
  set(instance "${CMAKE_CURRENT_BINARY_DIR}/tiled_${operands}_${tile}.cu")
  configure_file(tiled_instance.cu.in "${instance}" @ONLY)
  target_sources(weft_kernels_cuda PRIVATE "${instance}")
endfunction()

foreach(operands I8 F8)
  weft_tiled_instance(${operands} Small)
endforeach()
foreach(operands I8 F8 BF16 F16)
  weft_tiled_instance(${operands} Large)
endforeach()
