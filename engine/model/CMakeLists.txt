weft_library(model
  SOURCES
    attention_cost.cc
    families/common.cc
    families/gpt2.cc
    families/llama.cc
    model.cc
    spec.cc
    stages.cc
    uploader.cc
  PUBLIC weft::stage weft::weights
  PRIVATE fmt::fmt)
