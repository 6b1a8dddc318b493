// The model families. Each turns its config.json into a ModelSpec and has a row in spec.cc.
#pragma once

#include "weft/engine/model/spec.h"
#include "weft/engine/weights/config.h"

namespace weft::families {

ModelSpec gpt2(const Config& config);
ModelSpec llama(const Config& config);
ModelSpec mistral(const Config& config);
ModelSpec mixtral(const Config& config);
ModelSpec qwen2(const Config& config);
ModelSpec qwen3(const Config& config);
ModelSpec qwen3_moe(const Config& config);

// Readers of what families have in common.
Activation read_activation(const Config& config, const std::string& key, const char* fallback);
// Into a spec that has its head size and positions.
void read_rotary(const Config& config, ModelSpec& spec);

}  // namespace weft::families
