// Specs of small configs.
#pragma once

#include <string>

#include "weft/engine/model/spec.h"
#include "weft/tests/support/temp_folder.h"

namespace weft::test {

// Later keys replace earlier ones.
inline std::string config_with(const std::string& keys) {
  return R"({"model_type": "llama", "vocab_size": 10, "hidden_size": 8, "intermediate_size": 16,
    "num_hidden_layers": 3, "num_attention_heads": 2, "num_key_value_heads": 2, )" +
         keys + "}";
}

inline ModelSpec spec_of(const std::string& config) {
  const TempFolder folder;
  folder.write("config.json", config);
  return read_model_spec(folder.path());
}

inline ModelSpec spec_with(const std::string& keys) {
  return spec_of(config_with(keys));
}

}  // namespace weft::test
