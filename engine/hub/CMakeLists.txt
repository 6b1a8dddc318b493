weft_library(hub)
