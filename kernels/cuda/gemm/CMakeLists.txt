target_sources(weft_kernels_cuda PRIVATE blas.cc gemm.cc plan.cc streaming.cu)

# An instance of the CUTLASS kernel takes a minute to compile, so each gets a file of its own.
foreach(tile Small Large)
  foreach(out BF16 F16)
    set(instance "${CMAKE_CURRENT_BINARY_DIR}/tiled_${tile}_${out}.cu")
    configure_file(tiled_instance.cu.in "${instance}" @ONLY)
    target_sources(weft_kernels_cuda PRIVATE "${instance}")
  endforeach()
endforeach()
