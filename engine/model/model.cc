#include "weft/engine/model/model.h"

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "weft/engine/model/expert_loader.h"
#include "weft/engine/model/linear_loader.h"
#include "weft/engine/model/stages.h"
#include "weft/engine/model/stored_names.h"
#include "weft/engine/stage/mlp_stage.h"
#include "weft/engine/weights/kv_scales.h"

namespace weft {
namespace {

using Kind = TensorSpec::Kind;

// The module that holds this one.
std::string parent_of(const std::string& module) {
  return module.substr(0, module.rfind('.'));
}

// This rank's outputs of one projection, which has `outputs` in all.
struct Columns {
  std::string name;
  int outputs = 0;
  Share share;
};

class ModelLoader {
 public:
  ModelLoader(const ModelSpec& spec, TensorSource& source, Device& device,
              const LoadOptions& options)
      : spec_(spec),
        names_(spec.names),
        options_(options),
        source_(source),
        upload_(device, source, options.dtype, model_.memory),
        linears_(spec.format, source, upload_,
                 {options.dtype, options.quantize, device.info().multiplies_fp8}),
        heads_(share_heads(spec.query_heads, spec.kv_heads, spec.head_size, options.rank)),
        columns_(share_columns(spec.mlp_width, options.rank)),
        prefix_(stored_prefix(names_, source)) {}

  Model load() && {
    model_.pipeline = {.dtype = options_.dtype, .width = spec_.width};
    model_.heads = heads_.map;
    rotary_ = {upload_.floats(spec_.rotary_frequencies),
               static_cast<int>(spec_.rotary_frequencies.size())};
    add_embedding_and_head();
    for (int layer = 0; layer < std::ssize(spec_.layers); ++layer) {
      const std::string scope = fmt::format("{}{}.{}.", prefix_, names_.layers, layer);
      add_attention(scope, layer);
      spec_.layers[layer].has_experts ? add_experts(scope) : add_mlp(scope);
    }
    model_.attention_cost = AttentionCost(spec_, prevailing_format());
    request_input(prefix_ + names_.final_norm, options_.dtype);
    model_.quantized = linears_.report();
    upload_.finish();
    return std::move(model_);
  }

 private:
  void add_embedding_and_head() {
    const auto table = [&](const std::string& module, int rows) {
      return Slice{{module + ".weight", rows, spec_.width}, share_vocabulary(rows, options_.rank)};
    };
    const auto upload = [&](const Slice& slice) {
      return TableShard{upload_.matrix({&slice, 1}, options_.dtype).values, slice.rows.range.begin};
    };
    Slice embedding = table(prefix_ + names_.token_embedding, spec_.vocab_size);
    const Slice head = table(names_.head, spec_.vocab_size);
    refuse_tensors_of(prefix_ + names_.token_embedding, "weight", "a quantized embedding");
    const std::optional<Linear> quantized_head =
        linears_.quantized_head({.module = {.name = names_.head,
                                            .outputs = spec_.vocab_size,
                                            .inputs = spec_.width,
                                            .is_head = true},
                                 .outputs = head.rows});
    const bool float_head = !quantized_head && source_.has(head.tensor.name);
    // A tied checkpoint may hold either tensor, or both, and then they may differ after all.
    if (spec_.tied_head && !source_.has(embedding.tensor.name) && float_head) embedding = head;
    const bool shared = spec_.tied_head && (!float_head || upload_.equal(embedding, head));
    const TableShard tokens = upload(embedding);
    model_.head =
        quantized_head ? *quantized_head : Linear({shared ? tokens.rows : upload(head).rows});

    TableShard positions;
    if (!names_.position_embedding.empty()) {
      positions = upload(table(prefix_ + names_.position_embedding, spec_.max_positions));
    }
    add(std::make_unique<EmbeddingStage>(tokens, positions),
        {.residual = SeamSpec::Residual::kStart});
  }

  void add_attention(const std::string& scope, int layer) {
    const int query = spec_.query_heads * spec_.head_size;
    const int kv = spec_.kv_heads * spec_.head_size;
    const std::vector<Projection> qkv = column_shares(scope, names_.fused_qkv, spec_.qkv_bias,
                                                      {{names_.query, query, heads_.query},
                                                       {names_.key, kv, heads_.key_value},
                                                       {names_.value, kv, heads_.key_value}});
    const Projection out{.module = layer_module(scope + names_.attention_out, spec_.width, query),
                         .has_bias = spec_.attention_out_bias,
                         .inputs = heads_.query,
                         .input_unit = spec_.head_size};
    const auto head_norm = [&](const std::string& name) {
      return name.empty() ? Norm{} : norm(scope + name, spec_.head_size);
    };
    const AttentionStage::Parts parts{.dtype = options_.dtype,
                                      .layer = layer,
                                      .spec = spec_.layers[layer],
                                      .heads = heads_.map,
                                      .qkv = linears_.column_parallel(qkv),
                                      .query_norm = head_norm(names_.query_norm),
                                      .key_norm = head_norm(names_.key_norm),
                                      .rotary = rotary_,
                                      .out = linears_.row_parallel(out)};
    request_input(scope + names_.attention_norm, parts.qkv.input_format());
    add(std::make_unique<AttentionStage>(parts), seam_after(out));

    const StoredKvScales scales =
        options_.fp8_cache ? read_kv_scales(source_, parent_of(out.module.name), spec_.kv_heads)
                           : StoredKvScales{};
    model_.kv_scales.push_back({own_kv_heads(scales.keys), own_kv_heads(scales.values)});
  }

  void add_mlp(const std::string& scope) {
    const bool gated = !names_.mlp_gate.empty();
    std::vector<Columns> up;
    if (gated) up.push_back({names_.mlp_gate, spec_.mlp_width, columns_});
    up.push_back({names_.mlp_up, spec_.mlp_width, columns_});
    const Projection down{
        .module = layer_module(scope + names_.mlp_down, spec_.width, spec_.mlp_width),
        .has_bias = spec_.mlp_bias,
        .inputs = columns_};
    // AutoAWQ has these only in families that are not here.
    for (const char* function : {".act", ".act_fn"}) {
      refuse_tensors_of(parent_of(down.module.name) + function, "", "a scaled activation");
    }
    const MlpStage::Parts parts{.dtype = options_.dtype,
                                .activation = spec_.activation,
                                .gated = gated,
                                .up = linears_.column_parallel(
                                    column_shares(scope, names_.fused_gate_up, spec_.mlp_bias, up)),
                                .down = linears_.row_parallel(down)};
    request_input(scope + names_.mlp_norm, parts.up.input_format());
    add(std::make_unique<MlpStage>(parts), seam_after(down));
  }

  void add_experts(const std::string& scope) {
    auto stage = std::make_unique<ExpertsStage>(
        load_experts(spec_, scope, options_.rank, options_.dtype, linears_));
    for (const RowFormat& format : stage->input_formats()) {
      request_input(scope + names_.mlp_norm, format);
    }
    add(std::move(stage), {});
  }

  void add(std::unique_ptr<Stage> stage, SeamSpec seam) {
    model_.pipeline.links.push_back({std::move(stage), std::move(seam)});
  }

  // A stage's norm runs in the seam before it.
  void request_input(const std::string& module, RowFormat format) {
    model_.pipeline.links.back().seam.outputs.push_back({norm(module, spec_.width), format});
  }

  SeamSpec seam_after(const Projection& projection) {
    if (!projection.has_bias) return {};
    return {.bias = whole_vector({projection.module.name + ".bias", spec_.width, 1, Kind::kBias})};
  }

  // What most stages read, which is the same on all ranks.
  DType prevailing_format() const {
    int balance = 0;
    for (const Pipeline::Link& link : model_.pipeline.links) {
      for (const auto& output : link.seam.outputs)
        balance += is_float(output.format.dtype) ? -1 : 1;
    }
    return balance > 0 ? DType::kI8 : options_.dtype;
  }

  // Projections of one input, from their own modules or from the one that holds them all.
  std::vector<Projection> column_shares(const std::string& scope, const std::string& fused,
                                        bool bias, const std::vector<Columns>& parts) const {
    const bool apart = !stores_fused(source_, scope, parts.front().name, fused);
    int total = 0;
    for (const Columns& part : parts) total += part.outputs;
    std::vector<Projection> projections;
    for (int offset = 0; const auto& [name, outputs, share] : parts) {
      projections.push_back(
          {layer_module(scope + (apart ? name : fused), apart ? outputs : total, spec_.width), bias,
           share.shifted(apart ? 0 : offset)});
      offset += outputs;
    }
    return projections;
  }

  ModuleSpec layer_module(std::string name, int outputs, int inputs) const {
    return {std::move(name), outputs, inputs, spec_.transposed_weights};
  }

  const float* own_kv_heads(std::span<const float> scales) {
    if (scales.empty()) return nullptr;
    return upload_.floats(
        scales.subspan(heads_.key_value.range.begin / spec_.head_size, heads_.map.kv_heads));
  }

  void refuse_tensors_of(const std::string& module, std::string_view except,
                         std::string_view meaning) const {
    for (const auto& [name, tensor] : source_.tensors_of(module)) {
      if (name == except) continue;
      throw std::runtime_error(
          fmt::format("the tensor {}.{} belongs to {}, which Weft does not run\n"
                      "  try a checkpoint in which only the linear layers are quantized",
                      module, name, meaning));
    }
  }

  Norm norm(const std::string& module, int width) {
    Norm norm{.kind = spec_.norm,
              .weight = whole_vector({module + ".weight", width, 1, Kind::kGain}),
              .epsilon = spec_.norm_epsilon};
    if (norm.kind == NormKind::kLayer) {
      norm.bias = whole_vector({module + ".bias", width, 1, Kind::kBias});
    }
    return norm;
  }

  Matrix whole_vector(const TensorSpec& tensor) {
    const Slice slice{tensor};
    return upload_.vector({&slice, 1});
  }

  const ModelSpec& spec_;
  const ModuleNames& names_;
  LoadOptions options_;
  TensorSource& source_;
  Model model_;
  Uploader upload_;
  LinearLoader linears_;
  HeadShare heads_;
  Share columns_;
  std::string prefix_;
  Rotary rotary_;
};

}  // namespace

Model load_model(const ModelSpec& spec, TensorSource& source, Device& device,
                 const LoadOptions& options) {
  if (options.quantize && !spec.format.method.empty()) {
    throw std::invalid_argument(
        fmt::format("the checkpoint is already quantized, by {}\n  leave --quantization out",
                    spec.format.method));
  }
  return ModelLoader(spec, source, device, options).load();
}

}  // namespace weft
