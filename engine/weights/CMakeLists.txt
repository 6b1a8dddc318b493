weft_library(weights
  SOURCES config.cc mapped_file.cc random_tensors.cc safetensors.cc sharding.cc tensor_source.cc
  PUBLIC weft::kernels_core nlohmann_json::nlohmann_json
  PRIVATE fmt::fmt)
