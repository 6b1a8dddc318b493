#include "weft/engine/model/linear_loader.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace weft {
namespace {

using Numbers = Scheme::Numbers;

constexpr std::string_view kNoFp8 = "the device does not multiply FP8";

// No rank's share starts inside one, so the codes do not depend on the rank count.
int int4_group(const Projection& projection) {
  constexpr int kSmallest = 16;
  const int unit = std::gcd(projection.module.inputs, projection.input_unit);
  return std::max(std::gcd(unit, kPanelDepthUnit), kSmallest);
}

std::string describe(const Scheme& scheme, std::optional<RowFormat> inputs) {
  std::string text = scheme.numbers == Numbers::kFp8 ? "fp8 weights"
                     : scheme.numbers == Numbers::kTable
                         ? "4-bit weights from lookup tables"
                         : fmt::format("int{} weights", scheme.bits);
  if (scheme.group > 0) {
    text += scheme.block == 1 ? fmt::format(" in groups of {}", scheme.group)
                              : fmt::format(" in blocks of {}x{}", scheme.block, scheme.group);
  }
  if (scheme.act_order && scheme.group > 0) text += " by act-order";
  if (!inputs) return text;
  return fmt::format("{} with {}{} {} activations", text,
                     inputs->scaling.kind == Scaling::Kind::kFixed ? "static" : "dynamic",
                     scheme.inputs->symmetric ? "" : " asymmetric",
                     inputs->dtype == DType::kF8 ? "fp8" : "int8");
}

// The quantized inputs that a Gemm can multiply this layer by, if any.
std::optional<RowFormat> gemm_inputs(const StoredLayer& layer, bool is_expert) {
  using enum Scaling::Kind;
  const Scheme& scheme = layer.scheme;
  const Scheme::Inputs& inputs = *scheme.inputs;
  if (scheme.packed || scheme.act_order || !scheme.symmetric) return std::nullopt;
  if (inputs.dtype != layer.codes.data.dtype) return std::nullopt;
  if (scheme.group == kScaleGroup && inputs.dtype == DType::kF8 && inputs.dynamic) {
    return RowFormat(inputs.dtype, {kPerGroup});
  }
  if (scheme.group > 0 || inputs.grouped) return std::nullopt;
  if (!inputs.dynamic && !is_expert)
    return RowFormat(inputs.dtype, {kFixed, layer.input_zero, layer.input_scale});
  return RowFormat(inputs.dtype, {inputs.symmetric ? kPerRow : kAsymmetric});
}

Slice float_slice(const Projection& projection) {
  const ModuleSpec& module = projection.module;
  using enum TensorSpec::Kind;
  return {{module.name + ".weight", module.outputs, module.inputs,
           module.transposed ? kTransposed : kMatrix},
          projection.outputs,
          projection.inputs};
}

}  // namespace

Linear LinearLoader::column_parallel(std::span<const Projection> projections) {
  std::vector<Part> parts;
  for (const Projection& projection : projections) {
    const bool fused =
        !parts.empty() && parts.back().projection.module.name == projection.module.name;
    parts.push_back(plan(projection, fused ? parts.back().stored : read(projection)));
  }
  std::vector<Linear> layers;
  for (auto begin = parts.begin(); begin != parts.end();) {
    auto end = begin + 1;
    while (end != parts.end() && can_follow(end[-1], *end)) ++end;
    layers.push_back(load({begin, end}));
    begin = end;
  }

  std::vector<Slice> biases;
  for (const Projection& each : projections) {
    if (!each.has_bias) continue;
    biases.push_back({{each.module.name + ".bias", each.module.outputs, 1, TensorSpec::Kind::kBias},
                      each.outputs});
  }
  return Linear::side_by_side(layers, options_.dtype,
                              biases.empty() ? Matrix{} : upload_.vector(biases));
}

Linear LinearLoader::row_parallel(const Projection& projection) {
  const Part part = plan(projection, read(projection));
  return load({&part, 1});
}

Linear LinearLoader::stacked(std::span<const Projection> projections, const Projection& model) {
  const auto refuse = [](const Projection& projection, std::string_view problem) {
    throw std::runtime_error(
        fmt::format("{} {}, which Weft cannot multiply in one product with the other experts\n"
                    "  try another checkpoint, or one of floats with --quantization",
                    projection.module.name, problem));
  };
  const Part first = plan(model, read(model));
  if (!first.dense && model.outputs.padded % kPanelRows != 0) {
    refuse(model, "has quantized outputs that are no multiple of 16");
  }
  std::vector<Part> parts;
  for (const Projection& projection : projections) {
    const Part& part = parts.emplace_back(plan(projection, read(projection)));
    if (!part.grouping.order.empty()) refuse(projection, "has its groups in act-order");
    if (!can_follow(first, part))
      refuse(projection, "has another format than " + model.module.name);
  }
  return load(parts);
}

std::optional<Linear> LinearLoader::quantized_head(const Projection& head) {
  std::shared_ptr<const StoredLayer> stored = read(head);
  if (!stored) return std::nullopt;
  const Part part = plan(head, std::move(stored));
  return load({&part, 1});
}

std::shared_ptr<const StoredLayer> LinearLoader::read(const Projection& projection) const {
  std::optional<StoredLayer> layer =
      read_layer(format_, source_, projection.module, projection.has_bias);
  return layer ? std::make_shared<const StoredLayer>(*std::move(layer)) : nullptr;
}

LinearLoader::Part LinearLoader::plan(const Projection& projection,
                                      std::shared_ptr<const StoredLayer> stored) {
  const std::optional<RowFormat> dense =
      stored ? plan_codes(projection, *stored) : plan_floats(projection);
  Grouping grouping = stored && !dense ? group_inputs(*stored, projection.inputs) : Grouping{};
  return {projection, std::move(stored), dense, std::move(grouping)};
}

std::optional<RowFormat> LinearLoader::plan_floats(const Projection& projection) {
  if (!options_.quantize || projection.module.is_router) return options_.dtype;
  Scheme scheme{.inputs = Scheme::Inputs()};
  std::optional<RowFormat> inputs;
  if (options_.quantize == Coding::kUint4) {
    scheme = {.bits = 4, .group = int4_group(projection)};
  } else if (options_.quantize == Coding::kFp8) {
    scheme.numbers = Numbers::kFp8;
    if (options_.multiplies_fp8) inputs = DType::kF8;
    if (!inputs) report_.fallbacks.emplace(kNoFp8);
  } else {
    inputs = DType::kI8;
  }
  report_.schemes.insert(describe(scheme, inputs));
  return inputs;
}

std::optional<RowFormat> LinearLoader::plan_codes(const Projection& projection,
                                                  const StoredLayer& layer) {
  std::optional<RowFormat> inputs;
  const auto fall_back = [&](std::string_view reason) {
    report_.fallbacks.emplace(reason);
    inputs.reset();
  };
  if (layer.scheme.inputs) {
    inputs = gemm_inputs(layer, projection.is_expert);
    if (projection.module.is_head) {
      fall_back("the head reads floats");
    } else if (projection.module.is_router) {
      fall_back("a router reads floats");
    } else if (!inputs) {
      fall_back("no 8-bit GEMM takes their weights");
    } else if (inputs->dtype == DType::kF8 && !options_.multiplies_fp8) {
      fall_back(kNoFp8);
    }
  }
  report_.schemes.insert(describe(layer.scheme, inputs));

  const Range shard = projection.inputs.range;
  if (inputs && layer.scheme.group > 0 && shard.begin % kScaleGroup != 0 && !shard.empty()) {
    fall_back("a rank's share of their inputs starts inside a block");
  }
  return inputs;
}

bool LinearLoader::can_follow(const Part& before, const Part& part) {
  if (before.dense != part.dense || !before.stored != !part.stored) return false;
  if (part.dense) return true;
  if (before.projection.outputs.padded % kPanelRows != 0) return false;
  if (!part.stored) return true;
  return coding_of(*before.stored) == coding_of(*part.stored) &&
         before.grouping.same_layout(part.grouping);
}

Linear LinearLoader::load(std::span<const Part> parts) {
  const Part& first = parts.front();
  if (!first.stored) {
    std::vector<Slice> slices;
    for (const Part& part : parts) slices.push_back(float_slice(part.projection));
    if (first.dense) return Linear(upload_.matrix(slices, first.dense->dtype));
    const int group = options_.quantize == Coding::kUint4 ? int4_group(first.projection) : 0;
    return Linear(quantize_packed(upload_, slices, *options_.quantize, group, options_.dtype));
  }

  std::vector<StoredShard> shards;
  for (const Part& part : parts) {
    shards.push_back(
        {part.stored.get(), part.projection.outputs, part.projection.inputs, part.grouping});
  }
  if (!first.dense) return Linear(upload_packed(upload_, shards, options_.dtype));
  const Rows weights = upload_bytes(upload_, shards);
  const Scaling scaling = first.dense->scaling;
  return Linear(weights, scaling, scaling.has_zeros() ? sum_rows(upload_, weights) : nullptr);
}

}  // namespace weft
