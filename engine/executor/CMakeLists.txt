weft_library(executor PUBLIC weft::overlap weft::step)
