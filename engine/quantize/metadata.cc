#include "weft/engine/quantize/metadata.h"

#include <nlohmann/json.hpp>

#include <stdexcept>

#include "weft/engine/quantize/checkpoint_files.h"
#include "weft/engine/weights/mapped_file.h"

namespace weft::quantize {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

// Writing JSON recurses.
constexpr int kMaxDepth = 64;

Json numbers(Scheme scheme, std::string_view strategy, bool dynamic) {
  return {{"num_bits", scheme == Scheme::kInt4 ? 4 : 8},
          {"type", scheme == Scheme::kFp8 ? "float" : "int"},
          {"symmetric", true},
          {"strategy", strategy},
          {"dynamic", dynamic}};
}

std::string pattern_for(const std::string& name_end) {
  std::string pattern = R"(re:.*\.)";
  for (const char letter : name_end) {
    if (letter == '.') pattern += '\\';
    pattern += letter;
  }
  return pattern + '$';
}

Json quantization_config(const Description& description) {
  constexpr std::string_view kFormats[] = {"int-quantized", "float-quantized", "pack-quantized"};
  const Scheme scheme = description.scheme;
  const std::string_view format = kFormats[static_cast<int>(scheme)];
  Json groups = Json::object();
  for (const auto& [size, modules] : description.modules) {
    Json group{{"targets", Json::array()}, {"format", format}};
    if (description.modules.size() == 1) {
      group["targets"].push_back("Linear");
    } else {
      for (const std::string& module : modules) group["targets"].push_back(pattern_for(module));
    }
    group["weights"] = numbers(scheme, size > 0 ? "group" : "channel", false);
    if (size > 0) group["weights"]["group_size"] = size;
    group["input_activations"] = size > 0 ? Json() : numbers(scheme, "token", true);
    const std::string name = "group_" + std::to_string(groups.size());
    groups[name] = group;
  }
  return {{"quant_method", "compressed-tensors"},      {"format", format},
          {"quantization_status", "compressed"},       {"config_groups", groups},
          {"ignore", Json::array({description.head})}, {"kv_cache_scheme", nullptr}};
}

}  // namespace

void copy_companions(const fs::path& model, Staging& staging) {
  for (const fs::path folder : {std::string_view(), kTemplatesFolder}) {
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(model / folder, absent)) {
      const fs::path name = folder / entry.path().filename();
      if (is_copied_file(name)) staging.create(name, MappedFile(entry).text());
    }
  }
}

std::string quantized_config(const fs::path& model, const Description& description) {
  const fs::path file = model / kConfigFile;
  Json config = Json::parse(MappedFile(file).text(), [&](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxDepth) throw std::runtime_error(file.string() + " is nested too deeply");
    return true;
  });
  // Older readers know only the second key.
  for (const char* key : {"dtype", "torch_dtype"}) config[key] = name_of(description.dtype);
  config["quantization_config"] = quantization_config(description);
  return config.dump(2) + '\n';
}

}  // namespace weft::quantize
