weft_library(stage SOURCES linear.cc mlp_stage.cc PUBLIC weft::backend)
