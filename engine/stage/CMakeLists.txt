weft_library(stage PUBLIC weft::backend)
