weft_library(backend_cpu PUBLIC weft::backend weft::kernels_cpu)
