#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "weft/engine/model/families/families.h"

namespace weft::families {
namespace {

// Slow frequencies are divided by the factor, fast ones kept, and those between blended.
double llama3_multiplier(double frequency, const Config& rope, const Config& config) {
  const std::string original = "original_max_position_embeddings";
  const int positions = config.find<int>(original).value_or(
      rope.size(original, config.find<int>("max_position_embeddings")));
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  if (high <= low) rope.refuse("high_freq_factor", "must be above low_freq_factor");
  const double turns = positions * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
  return kept + (1 - kept) / rope.positive("factor");
}

std::string type_key(const Config& rope) {
  return rope.mentions("rope_type") ? "rope_type" : "type";
}

double scaling_multiplier(double frequency, const Config& rope, const Config& config) {
  const std::string key = type_key(rope);
  const auto type = rope.get<std::string>(key, "default");
  if (type == "default") return 1;
  if (type == "linear") return 1 / rope.positive("factor");
  if (type == "llama3") return llama3_multiplier(frequency, rope, config);
  rope.refuse(key, "is \"" + type + "\"; Weft implements default, linear and llama3");
}

}  // namespace

Activation read_activation(const Config& config, const std::string& key, const char* fallback) {
  static const std::map<std::string, Activation> kByName{
      {"silu", Activation::kSilu},          {"swish", Activation::kSilu},
      {"gelu", Activation::kGeluErf},       {"gelu_new", Activation::kGeluTanh},
      {"gelu_fast", Activation::kGeluTanh}, {"gelu_pytorch_tanh", Activation::kGeluTanh}};
  const auto name = config.get<std::string>(key, fallback);
  const auto found = kByName.find(name);
  if (found == kByName.end()) {
    config.refuse(key, "is \"" + name + "\"; Weft implements SiLU and the GELUs");
  }
  return found->second;
}

void read_rotary(const Config& config, ModelSpec& spec) {
  // As in transformers, the older key wins: users add it to a config that has the newer one.
  const std::optional<Config> parameters = config.section("rope_parameters");
  const std::optional<Config> scaling = config.section("rope_scaling");
  double theta = 10000;
  for (const std::optional<Config>& place : {std::optional(config), parameters, scaling}) {
    if (!place) continue;
    theta = place->positive("rope_theta", theta);
    if (place->get<double>("partial_rotary_factor", 1) != 1) {
      place->refuse("partial_rotary_factor", "is not implemented for this family");
    }
  }
  const std::optional<Config>& rope = scaling ? scaling : parameters;
  for (int pair = 0; pair < spec.head_size / 2; ++pair) {
    const double plain = std::pow(theta, -2.0 * pair / spec.head_size);
    const double multiplier = rope ? scaling_multiplier(plain, *rope, config) : 1;
    spec.rotary_frequencies.push_back(static_cast<float>(plain * multiplier));
  }
  // Only with this scaling does max_position_embeddings count the positions before it.
  if (rope && rope->find<std::string>(type_key(*rope)) == "linear") {
    const double stretched = spec.max_positions * rope->positive("factor");
    spec.max_positions = static_cast<int>(std::clamp<double>(stretched, 1, Config::kLargestSize));
  }
}

}  // namespace weft::families
