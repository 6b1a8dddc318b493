#include "weft/engine/model/spec.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "weft/engine/model/families/families.h"
#include "weft/engine/model/summary.h"

namespace weft {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view architecture;
  ModelSpec (*describe)(const Config&);
};

constexpr Family kFamilies[] = {
    {"gpt2", "GPT2LMHeadModel", families::gpt2},
    {"llama", "LlamaForCausalLM", families::llama},
    {"mistral", "MistralForCausalLM", families::mistral},
    {"mixtral", "MixtralForCausalLM", families::mixtral},
    {"qwen2", "Qwen2ForCausalLM", families::qwen2},
    {"qwen3", "Qwen3ForCausalLM", families::qwen3},
    {"qwen3_moe", "Qwen3MoeForCausalLM", families::qwen3_moe},
};

const Family& find_family(const Config& config) {
  const auto type = config.get<std::string>("model_type");
  const Family* family = std::ranges::find(kFamilies, type, &Family::model_type);
  if (family == std::end(kFamilies)) {
    std::vector<std::string_view> known;
    for (const Family& each : kFamilies) known.push_back(each.model_type);
    config.refuse("model_type", fmt::format("is \"{}\", an architecture that Weft does not know\n"
                                            "  it runs {}",
                                            type, fmt::join(known, ", ")));
  }
  // A classifier or a model with code of its own shares the type, and would load and talk nonsense.
  const auto listed = config.find<std::vector<std::string>>("architectures");
  if (listed && !listed->empty() && std::ranges::count(*listed, family->architecture) == 0) {
    config.refuse("architectures", fmt::format("names {}; of this family Weft runs {}",
                                               fmt::join(*listed, ", "), family->architecture));
  }
  return *family;
}

std::optional<DType> read_dtype(const Config& config) {
  const auto name = config.get<std::string>("dtype", config.get<std::string>("torch_dtype", ""));
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    if (name == name_of(dtype)) return dtype;
  }
  return std::nullopt;
}

}  // namespace

ModelSpec read_model_spec(const std::filesystem::path& folder) {
  const Config config = Config::read(folder / "config.json");
  const Family& family = find_family(config);
  ModelSpec spec = family.describe(config);
  if (std::int64_t{spec.query_heads} * spec.head_size > Config::kLargestSize) {
    config.refuse("head_dim", "times the number of heads is too large");
  }
  spec.family = family.model_type;
  spec.dtype = read_dtype(config);
  spec.format = read_checkpoint_format(folder, config);
  return spec;
}

ModelSummary summarize_model(const std::filesystem::path& folder) {
  const ModelSpec spec = read_model_spec(folder);
  const double attention = 2.0 * (spec.query_heads + spec.kv_heads) * spec.head_size;
  const double mlp = (spec.names.mlp_gate.empty() ? 2.0 : 3.0) * spec.mlp_width;
  const double rows =
      (attention + mlp) * static_cast<double>(spec.layers.size()) + 2.0 * spec.vocab_size;
  return {spec.family, spec.vocab_size, spec.max_positions, spec.format.method, rows * spec.width};
}

}  // namespace weft
