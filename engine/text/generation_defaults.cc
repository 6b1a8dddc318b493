#include "weft/engine/text/generation_defaults.h"

#include <fmt/core.h>

#include <limits>
#include <stdexcept>
#include <string_view>

#include "weft/engine/text/json_file.h"

namespace weft {
namespace {

using Json = nlohmann::json;

// The other keys by which transformers changes an answer, each with the value that changes nothing.
constexpr std::string_view kNeutralValues = R"({
  "bad_words_ids": [], "begin_suppress_tokens": [], "epsilon_cutoff": 0, "eta_cutoff": 0,
  "exponential_decay_length_penalty": null, "forced_bos_token_id": null,
  "forced_eos_token_id": null, "frequency_penalty": 0, "guidance_scale": 1,
  "max_new_tokens": null, "min_length": 0, "min_new_tokens": 0,
  "no_repeat_ngram_size": 0, "num_beams": 1, "penalty_alpha": 0, "presence_penalty": 0,
  "sequence_bias": [], "stop_strings": [], "suppress_tokens": [], "typical_p": 1})";

std::vector<std::string> unapplied_keys(const Json& root) {
  const Json neutral_values = Json::parse(kNeutralValues);
  std::vector<std::string> keys;
  for (const auto& [key, neutral] : neutral_values.items()) {
    const Json* value = find_member(root, key.c_str());
    if (value == nullptr || *value == neutral) continue;
    keys.push_back(value->is_number() ? key + "=" + value->dump() : key);
  }
  return keys;
}

template <typename T>
T read_number(const Json& json, std::string_view key, T low,
              T high = std::numeric_limits<T>::max()) {
  if (!json.is_number() || (std::numeric_limits<T>::is_integer && !json.is_number_integer())) {
    throw std::runtime_error(fmt::format(
        "{} must be {}", key, std::numeric_limits<T>::is_integer ? "an integer" : "a number"));
  }
  const auto value = json.get<double>();
  if (value < low || value > high) {
    throw std::runtime_error(fmt::format("{} is {}, which is out of range", key, value));
  }
  return static_cast<T>(value);
}

// The config.json of a model that also takes images may have it in its text model's part alone.
const Json* find_eos(const Json& root) {
  const Json* eos = find_member(root, "eos_token_id");
  const Json* text_config = find_member(root, "text_config");
  return eos == nullptr && text_config != nullptr ? find_member(*text_config, "eos_token_id") : eos;
}

GenerationDefaults read_defaults(const Json& root) {
  GenerationDefaults defaults{.unapplied = unapplied_keys(root)};
  if (const Json* eos = find_eos(root)) {
    // Iterating over a single number yields that number.
    for (const Json& id : *eos)
      defaults.eos_token_ids.push_back(read_number(id, "eos_token_id", 0));
  }
  if (const Json* json = find_member(root, "temperature")) {
    defaults.temperature = read_number(*json, "temperature", 0.0F);
  }
  if (const Json* json = find_member(root, "top_k")) {
    defaults.top_k = read_number(*json, "top_k", -1);
  }
  if (const Json* json = find_member(root, "top_p")) {
    defaults.top_p = read_number(*json, "top_p", std::numeric_limits<float>::min(), 1.0F);
  }
  if (const Json* json = find_member(root, "min_p")) {
    defaults.min_p = read_number(*json, "min_p", 0.0F, 1.0F);
  }
  if (const Json* json = find_member(root, "repetition_penalty")) {
    defaults.repetition_penalty =
        read_number(*json, "repetition_penalty", std::numeric_limits<float>::min());
  }
  return defaults;
}

}  // namespace

GenerationDefaults read_generation_defaults(const std::filesystem::path& folder) {
  const std::filesystem::path own = folder / "generation_config.json";
  return interpret_json_file(std::filesystem::exists(own) ? own : folder / "config.json",
                             read_defaults);
}

}  // namespace weft
