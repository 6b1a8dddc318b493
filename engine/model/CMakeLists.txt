weft_library(model
  SOURCES
    attention_cost.cc
    expert_loader.cc
    experts_stage.cc
    families/common.cc
    families/gpt2.cc
    families/llama.cc
    linear_loader.cc
    model.cc
    quantized_upload.cc
    spec.cc
    stages.cc
    stored_names.cc
    uploader.cc
  PUBLIC weft::stage weft::step weft::weights
  PRIVATE weft::kernels_cpu fmt::fmt)
