weft_library(stage SOURCES mlp_stage.cc PUBLIC weft::backend)
