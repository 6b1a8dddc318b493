weft_library(text)
