weft_library(backend_cuda
  SOURCES cuda_device.cc cuda_peers.cc cuda_stream.cc modelled_group.cc nccl_group.cc
    pinned_memory.cc
  PUBLIC weft::backend
  PRIVATE weft::kernels_cuda NCCL::nccl fmt::fmt)
