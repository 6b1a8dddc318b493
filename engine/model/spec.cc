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
  std::string_view tied_base{};  // Some publish the model without its head, which is tied anyway.
};

constexpr Family kFamilies[] = {
    {"bloom", "BloomForCausalLM", families::bloom, "BloomModel"},
    {"gemma", "GemmaForCausalLM", families::gemma},
    {"gemma2", "Gemma2ForCausalLM", families::gemma2},
    {"gemma3", "Gemma3ForConditionalGeneration", families::gemma3},
    {"gemma3_text", "Gemma3ForCausalLM", families::gemma3_text},
    {"gpt2", "GPT2LMHeadModel", families::gpt2},
    {"gpt_neox", "GPTNeoXForCausalLM", families::gpt_neox},
    {"gptj", "GPTJForCausalLM", families::gptj},
    {"llama", "LlamaForCausalLM", families::llama},
    {"mistral", "MistralForCausalLM", families::mistral},
    {"mixtral", "MixtralForCausalLM", families::mixtral},
    {"phi3", "Phi3ForCausalLM", families::phi3},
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
  const auto is_usable = [&](const std::string& name) {
    return name == family->architecture || (!name.empty() && name == family->tied_base);
  };
  const auto listed = config.find<std::vector<std::string>>("architectures");
  if (listed && !listed->empty() && std::ranges::none_of(*listed, is_usable)) {
    config.refuse("architectures", fmt::format("names {}; of this family Weft runs {}",
                                               fmt::join(*listed, ", "), family->architecture));
  }
  return *family;
}

}  // namespace

int ModelSpec::default_length() const {
  return std::min(usual_positions.value_or(max_positions), max_positions);
}

double ModelSpec::layer_weights(int counted_experts) const {
  const double attention = 2.0 * (query_heads + kv_heads) * head_size;
  const double mlp = (gated_mlp ? 3.0 : 2.0) * mlp_width;
  const double mixture = experts.count + 3.0 * counted_experts * experts.width;
  double rows = 0;
  for (const LayerSpec& layer : layers) rows += attention + (layer.has_experts ? mixture : mlp);
  return rows * width;
}

ModelSpec read_model_spec(const std::filesystem::path& folder) {
  const Config config = Config::read(folder / "config.json");
  const Family& family = find_family(config);
  ModelSpec spec = family.describe(config);
  families::refuse_other_attention(config, spec);
  spec.family = family.model_type;
  if (const std::optional<DType> dtype = families::read_dtype(config)) spec.dtype = dtype;
  if (spec.overflows_float16 && spec.dtype == DType::kF16) spec.dtype = DType::kBF16;
  spec.format = read_checkpoint_format(folder, config);
  return spec;
}

ModelSummary summarize_model(const std::filesystem::path& folder) {
  const ModelSpec spec = read_model_spec(folder);
  const double tables = (spec.tied_head ? 1.0 : 2.0) * spec.vocab_size * spec.width;
  return {.family = spec.family,
          .vocab_size = spec.vocab_size,
          .max_positions = spec.max_positions,
          .default_length = spec.default_length(),
          .quantization = spec.format.method,
          .parameters = spec.layer_weights(spec.experts.count) + tables,
          .overflows_float16 = spec.overflows_float16};
}

}  // namespace weft
