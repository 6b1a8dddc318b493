// RoPE and its scalings, under the keys of transformers 4 and of transformers 5.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "weft/engine/model/families/families.h"

namespace weft::families {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

struct Unscaled {
  int dims = 0;
  double theta = 0;
  int positions = 0;           // max_position_embeddings
  int original_positions = 0;  // Those that the model was first trained on.

  double frequency(int pair) const { return std::pow(theta, -2.0 * pair / dims); }
};

struct Scaling {
  // Of a pair's frequency, where sequences may have so many tokens.
  std::function<double(int pair, int length)> multiplier = [](int, int) { return 1; };
  double magnitude = 1;
  double positions = 0;
  std::optional<int> usual_positions{};
};

Scaling unscaled(const Config& /*config*/, const Unscaled& rope) {
  return {.positions = 1.0 * rope.positions};
}

Scaling linear(const Config& config, const Unscaled& rope) {
  const double factor = config.positive("factor");
  return {.multiplier = [=](int, int) { return 1 / factor; }, .positions = factor * rope.positions};
}

// Theta grows with the length.
Scaling dynamic(const Config& config, const Unscaled& rope) {
  const double factor = config.positive("factor");
  const auto multiplier = [=](int pair, int length) {
    const double growth = factor * std::max(length - rope.positions, 0) / rope.positions + 1;
    return pair == 0 ? 1 : std::pow(growth, -2.0 * pair / (rope.dims - 2));
  };
  return {.multiplier = multiplier, .positions = factor * rope.positions};
}

// Slow frequencies are divided by the factor, fast ones kept, and those between blended.
Scaling llama3(const Config& config, const Unscaled& rope) {
  const double factor = config.positive("factor");
  const double low = config.positive("low_freq_factor");
  const double high = config.positive("high_freq_factor");
  if (high <= low) config.refuse("high_freq_factor", "must be above low_freq_factor");
  const auto multiplier = [=](int pair, int) {
    const double turns = rope.original_positions * rope.frequency(pair) / kTurn;
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    return kept + (1 - kept) / factor;
  };
  return {.multiplier = multiplier, .positions = 1.0 * rope.positions};
}

double factor_or_ratio(const Config& config, const Unscaled& rope) {
  return config.positive("factor", 1.0 * rope.positions / rope.original_positions);
}

double yarn_magnitude(const Config& config, double factor) {
  const auto of = [&](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); };
  const auto over = config.get<double>("mscale", 0);
  const auto under = config.get<double>("mscale_all_dim", 0);
  return config.positive("attention_factor",
                         over != 0 && under != 0 ? of(over) / of(under) : of(1));
}

// As llama3, but the blend is linear in the pair's index.
Scaling yarn(const Config& config, const Unscaled& rope) {
  const double factor = factor_or_ratio(config, rope);
  const auto pair_with = [&](double turns) {
    return rope.dims * std::log(rope.original_positions / (turns * kTurn)) /
           (2 * std::log(rope.theta));
  };
  const bool whole = config.get<bool>("truncate", true);
  const double fast = pair_with(config.positive("beta_fast", 32));
  const double slow = pair_with(config.positive("beta_slow", 1));
  const double low = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double high = std::min(whole ? std::ceil(slow) : slow, rope.dims - 1.0);
  const auto multiplier = [=](int pair, int) {
    const double divided = std::clamp((pair - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
    return 1 - divided + divided / factor;
  };
  return {multiplier, yarn_magnitude(config, factor), factor * rope.original_positions};
}

// The long factors make short texts worse, so they are used only when a length asks for them.
Scaling longrope(const Config& config, const Unscaled& rope) {
  const auto read_factors = [&](const std::string& key) {
    auto factors = config.get<std::vector<double>>(key);
    if (std::ssize(factors) != rope.dims / 2 || std::ranges::min(factors) <= 0) {
      config.refuse(key, fmt::format("must be {} positive numbers", rope.dims / 2));
    }
    return factors;
  };
  const auto multiplier = [rope, for_short = read_factors("short_factor"),
                           for_long = read_factors("long_factor")](int pair, int length) {
    return 1 / (length > rope.original_positions ? for_long : for_short)[pair];
  };
  const double factor = factor_or_ratio(config, rope);
  const double magnitude =
      factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(rope.original_positions)) : 1;
  return {multiplier, config.positive("attention_factor", magnitude), 1.0 * rope.positions,
          rope.original_positions};
}

struct Kind {
  std::string_view name;
  Scaling (*read)(const Config&, const Unscaled&);
};

constexpr Kind kKinds[] = {{"default", unscaled}, {"linear", linear}, {"dynamic", dynamic},
                           {"llama3", llama3},    {"yarn", yarn},     {"longrope", longrope},
                           {"su", longrope}};

// transformers ignores them, and other readers of the same configs do not.
constexpr const char* kForeignKeys[] = {"alpha",         "apply_yarn_scaling",   "attn_factor",
                                        "long_mscale",   "extrapolation_factor", "short_mscale",
                                        "mrope_section", "llama_4_scaling_beta"};

Scaling read_scaling(const Config& config, const Unscaled& rope, const RopeKeys& keys) {
  const std::string key = spelling(config, {"rope_type", "type"});
  auto name = config.get<std::string>(key, "default");
  if (keys.yarn_is_longrope && name == "yarn") name = "longrope";
  const Kind* kind = std::ranges::find(kKinds, name, &Kind::name);
  if (kind == std::end(kKinds)) {
    config.refuse(key, "is \"" + name +
                           "\"; Weft implements default, linear, dynamic, llama3, yarn and "
                           "longrope");
  }
  for (const char* foreign : kForeignKeys) {
    if (!config.mentions(foreign)) continue;
    config.refuse(foreign, "is not implemented\n  without it, the model runs as in transformers");
  }
  return kind->read(config, rope);
}

std::optional<Config> section_with_keys(const Config& config, const std::string& key) {
  std::optional<Config> section = config.section(key);
  return section && !section->keys().empty() ? section : std::nullopt;
}

std::optional<Config> find_parameters(const Config& config, const RopeKeys& keys) {
  std::optional<Config> parameters = section_with_keys(config, "rope_parameters");
  if (!parameters) return std::nullopt;
  const bool by_type = !keys.layer_type.empty();
  for (const std::string& key : parameters->keys()) {
    if (key.ends_with("_attention") == by_type) continue;
    parameters->refuse(key, by_type
                                ? "must be under full_attention or sliding_attention"
                                : "is not implemented: this family has one RoPE for all layers");
  }
  return by_type ? parameters->section(keys.layer_type) : parameters;
}

int read_dims(const Config& config, const std::string& key, int head_size, const RopeKeys& keys) {
  const double share = config.positive(key, 1);
  if (share != 1 && !keys.may_be_partial) config.refuse(key, "is not implemented for this family");
  const int dims = share <= 1 ? static_cast<int>(head_size * share) : 0;
  if (dims == 0 || dims % 2 != 0) {
    config.refuse(key, fmt::format("does not leave whole pairs of a head of {}", head_size));
  }
  return dims;
}

RopeSpec scaled_rope(const Unscaled& rope, const Scaling& scaling) {
  const auto frequencies = [rope, multiplier = scaling.multiplier](int length) {
    std::vector<float> values(rope.dims / 2);
    for (int pair = 0; pair < std::ssize(values); ++pair) {
      values[pair] = static_cast<float>(rope.frequency(pair) * multiplier(pair, length));
    }
    return values;
  };
  return {.frequencies = frequencies, .magnitude = static_cast<float>(scaling.magnitude)};
}

// Whether no angle overflows, and no score.
bool is_usable(const RopeSpec& rope) {
  const auto is_moderate = [](float value) { return value >= 0 && value < 1e4F; };
  return rope.magnitude > 0 && is_moderate(rope.magnitude) &&
         std::ranges::all_of(rope.frequencies(1), is_moderate) &&
         std::ranges::all_of(rope.frequencies(Config::kLargestSize), is_moderate);
}

}  // namespace

void read_rope(const Config& config, ModelSpec& spec, const RopeKeys& keys) {
  const std::optional<Config> parameters = find_parameters(config, keys);
  const std::optional<Config> older =
      keys.takes_rope_scaling ? section_with_keys(config, "rope_scaling") : std::nullopt;
  // As in transformers, the older key wins: users add it to a config that has the newer one.
  const std::optional<Config>& section = older ? older : parameters;
  const auto locate = [&](const std::string& inner, const std::string& outer) {
    for (const std::optional<Config>& place : {older, parameters}) {
      if (place && place->find<double>(inner)) return std::pair(*place, inner);
    }
    return std::pair(config, outer);
  };

  const auto [theta_place, theta_key] = locate("rope_theta", keys.theta);
  const auto [share_place, share_key] = locate("partial_rotary_factor", keys.share);
  const std::string original = "original_max_position_embeddings";
  const Config& original_place = section && !config.find<int>(original) ? *section : config;
  const Unscaled rope{.dims = read_dims(share_place, share_key, spec.head_size, keys),
                      .theta = theta_place.positive(theta_key, 10000),
                      .positions = spec.max_positions,
                      .original_positions = original_place.size(original, spec.max_positions)};
  if (rope.theta <= 1) theta_place.refuse(theta_key, "must be above 1");
  const Scaling scaling = section ? read_scaling(*section, rope, keys) : unscaled(config, rope);
  if (!is_usable(spec.ropes.emplace_back(scaled_rope(rope, scaling)))) {
    config.refuse(older ? "rope_scaling" : "rope_parameters",
                  "gives frequencies or an attention factor out of all range");
  }
  if (scaling.usual_positions) spec.usual_positions = scaling.usual_positions;
  if (keys.counts_scaled_positions) return;
  spec.max_positions =
      static_cast<int>(std::clamp<double>(scaling.positions, 1, Config::kLargestSize));
}

RopeSpec plain_rope(int dims, double theta) {
  return scaled_rope({dims, theta}, {});
}

}  // namespace weft::families
