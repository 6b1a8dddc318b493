weft_library(overlap PUBLIC weft::backend weft::step)
