weft_library(model PUBLIC weft::backend)
