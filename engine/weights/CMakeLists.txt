weft_library(weights
  SOURCES
    config.cc
    fingerprint.cc
    formats/awq.cc
    formats/common.cc
    formats/compressed_tensors.cc
    formats/fp8.cc
    formats/gptq.cc
    formats/marlin.cc
    formats/modelopt.cc
    formats/squeezellm.cc
    grouping.cc
    kv_scales.cc
    mapped_file.cc
    name_pattern.cc
    quantization.cc
    random_layer.cc
    random_tensors.cc
    safetensors.cc
    sharding.cc
    stored_module.cc
    tensor_source.cc
    weight_file.cc
  PUBLIC weft::kernels_core nlohmann_json::nlohmann_json
  PRIVATE fmt::fmt PkgConfig::pcre2)
