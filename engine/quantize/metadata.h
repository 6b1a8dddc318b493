// The files of a quantized checkpoint other than its weights.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "weft/engine/quantize/settings.h"
#include "weft/engine/quantize/staging.h"

namespace weft::quantize {

// The tokenizer, chat templates and generation config.
void copy_companions(const std::filesystem::path& model, Staging& staging);

struct Description {
  Scheme scheme = Scheme::kInt8;
  DType dtype = DType::kBF16;
  std::string head;  // The one linear module that is not quantized.
  // The ends of the others' names, by the size of their groups. 0 is a scale per output.
  std::map<int, std::set<std::string>> modules{};
};

// The model's config.json with a quantization_config of compressed-tensors.
std::string quantized_config(const std::filesystem::path& model, const Description& description);

}  // namespace weft::quantize
