// Finds a model: a folder as it is, or a Hugging Face name through the standard cache.
#pragma once

#include <filesystem>
#include <string>

namespace weft {

struct ModelSource {
  std::string name;               // A folder, or ORG/NAME.
  std::string revision = "main";  // A branch, tag or commit.
  bool weights = true;            // False fetches only the config and the tokenizer.
};

// Returns a folder that holds the model, after downloading what is missing, with progress on
// standard error. Throws, naming the cause and the way out.
std::filesystem::path locate_model(const ModelSource& source);

}  // namespace weft
