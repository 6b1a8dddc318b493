weft_library(model
  SOURCES
    families/common.cc
    families/gpt2.cc
    families/llama.cc
    model.cc
    spec.cc
    stages.cc
    uploader.cc
  PUBLIC weft::stage weft::weights
  PRIVATE fmt::fmt)
