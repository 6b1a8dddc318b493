#include "weft/server/commands/quantization_flag.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "weft/engine/weights/quantization.h"

namespace weft {
namespace {

constexpr const char* kAuto = "auto";
constexpr Quantization kAtLoad[] = {Quantization::kInt8, Quantization::kFp8, Quantization::kInt4};

}  // namespace

std::vector<std::string> quantization_names() {
  std::vector<std::string> names{kAuto};
  for (const Quantization each : kAtLoad) names.emplace_back(name_of(each));
  for (const std::string& method : quantization_methods()) {
    if (std::ranges::count(names, method) == 0) names.push_back(method);
  }
  return names;
}

Quantization quantization_at_load(const std::string& name, const ModelSummary& model) {
  if (name == kAuto || is_name_of_method(name, model.quantization)) return Quantization::kAuto;
  if (!model.quantization.empty()) {
    throw std::runtime_error(
        fmt::format("--quantization is {}, but the checkpoint is already quantized, by {}\n"
                    "  leave --quantization out",
                    name, model.quantization));
  }
  for (const Quantization each : kAtLoad) {
    if (name == name_of(each)) return each;
  }
  throw std::runtime_error(
      fmt::format("--quantization is {}, but the checkpoint has no quantization config for its "
                  "weights\n"
                  "  try int8, fp8 or int4, which quantize it while loading",
                  name));
}

std::string running_quantization(Quantization at_load, const ModelSummary& model) {
  return model.quantization.empty() ? std::string(name_of(at_load)) : model.quantization;
}

}  // namespace weft
