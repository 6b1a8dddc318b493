weft_library(step)
