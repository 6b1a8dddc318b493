weft_library(grammar)
