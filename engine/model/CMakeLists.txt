weft_library(model
  SOURCES
    attention_cost.cc
    attention_loader.cc
    experts_stage.cc
    families/bloom.cc
    families/common.cc
    families/gemma.cc
    families/gpt2.cc
    families/gpt_neox.cc
    families/gptj.cc
    families/llama.cc
    families/rope.cc
    linear_loader.cc
    loading.cc
    mlp_loader.cc
    model.cc
    quantized_upload.cc
    spec.cc
    stages.cc
    stored_names.cc
    uploader.cc
    vocabulary_loader.cc
  PUBLIC weft::stage weft::step weft::weights
  PRIVATE weft::kernels_cpu fmt::fmt)
