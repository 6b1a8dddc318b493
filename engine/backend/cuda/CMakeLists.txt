weft_library(backend_cuda PUBLIC weft::backend weft::kernels_cuda)
