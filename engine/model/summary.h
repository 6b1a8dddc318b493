// What the front-end needs to know of a model, found without loading it.
#pragma once

#include <filesystem>
#include <string>

namespace weft {

struct ModelSummary {
  std::string family;  // The config's model_type.
  int vocab_size = 0;
  int max_positions = 0;
  int default_length = 0;
  std::string quantization{};  // The checkpoint's method. Empty if it is not quantized.
  double parameters = 0;       // Roughly: its matrices.
  bool overflows_float16 = false;
};

// Reads config.json. Throws, naming the cause, if it is missing, damaged or not supported.
ModelSummary summarize_model(const std::filesystem::path& folder);

}  // namespace weft
