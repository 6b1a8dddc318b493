#include "weft/engine/model/model.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "weft/engine/model/stages.h"
#include "weft/engine/model/uploader.h"
#include "weft/engine/stage/mlp_stage.h"

namespace weft {
namespace {

using Kind = TensorSpec::Kind;

// This rank's outputs of one module, which has `outputs` in all.
struct Projection {
  std::string module;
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
        heads_(share_heads(spec.query_heads, spec.kv_heads, spec.head_size, options.rank)),
        columns_(share_columns(spec.mlp_width, options.rank)) {
    if (!source.has(names_.final_norm + ".weight") ||
        source.has(names_.prefix + names_.final_norm + ".weight")) {
      prefix_ = names_.prefix;
    }
  }

  Model load() && {
    model_.pipeline = {.dtype = options_.dtype, .width = spec_.width};
    model_.heads = heads_.map;
    model_.kv_scales.resize(spec_.layers.size());
    model_.attention_cost = AttentionCost(spec_, options_.layer_format);
    rotary_ = {upload_.floats(spec_.rotary_frequencies),
               static_cast<int>(spec_.rotary_frequencies.size())};
    add_embedding_and_head();
    for (int layer = 0; layer < std::ssize(spec_.layers); ++layer) {
      const std::string scope = fmt::format("{}{}.{}.", prefix_, names_.layers, layer);
      add_attention(scope, layer);
      add_mlp(scope);
    }
    request_input(prefix_ + names_.final_norm, options_.dtype);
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
    // A tied checkpoint may hold either tensor, or both, and then they may differ after all.
    if (spec_.tied_head && !source_.has(embedding.tensor.name) && source_.has(head.tensor.name)) {
      embedding = head;
    }
    const bool shared =
        spec_.tied_head && (!source_.has(head.tensor.name) || upload_.equal(embedding, head));
    const TableShard tokens = upload(embedding);
    model_.head = Linear({shared ? tokens.rows : upload(head).rows});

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
    std::array<Projection, 3> qkv{{{scope + names_.query, query, heads_.query},
                                   {scope + names_.key, kv, heads_.key_value},
                                   {scope + names_.value, kv, heads_.key_value}}};
    if (!names_.fused_qkv.empty()) {
      for (int offset = 0; Projection & part : qkv) {
        const int outputs = part.outputs;
        part = {scope + names_.fused_qkv, query + 2 * kv, part.share.shifted(offset)};
        offset += outputs;
      }
    }
    const auto head_norm = [&](const std::string& name) {
      return name.empty() ? Norm{} : norm(scope + name, spec_.head_size);
    };
    const AttentionStage::Parts parts{
        .dtype = options_.dtype,
        .layer = layer,
        .spec = spec_.layers[layer],
        .heads = heads_.map,
        .qkv = column_parallel(qkv, spec_.qkv_bias),
        .query_norm = head_norm(names_.query_norm),
        .key_norm = head_norm(names_.key_norm),
        .rotary = rotary_,
        .out = row_parallel(scope + names_.attention_out, query, heads_.query)};
    request_input(scope + names_.attention_norm, parts.qkv.input_format());
    add(std::make_unique<AttentionStage>(parts),
        seam_after(scope + names_.attention_out, spec_.attention_out_bias));
  }

  void add_mlp(const std::string& scope) {
    const bool gated = !names_.mlp_gate.empty();
    std::vector<Projection> up;
    if (gated) up.push_back({scope + names_.mlp_gate, spec_.mlp_width, columns_});
    up.push_back({scope + names_.mlp_up, spec_.mlp_width, columns_});
    const MlpStage::Parts parts{
        .dtype = options_.dtype,
        .activation = spec_.activation,
        .gated = gated,
        .up = column_parallel(up, spec_.mlp_bias),
        .down = row_parallel(scope + names_.mlp_down, spec_.mlp_width, columns_)};
    request_input(scope + names_.mlp_norm, parts.up.input_format());
    add(std::make_unique<MlpStage>(parts), seam_after(scope + names_.mlp_down, spec_.mlp_bias));
  }

  void add(std::unique_ptr<Stage> stage, SeamSpec seam) {
    model_.pipeline.links.push_back({std::move(stage), std::move(seam)});
  }

  // A stage's norm runs in the seam before it.
  void request_input(const std::string& module, RowFormat format) {
    model_.pipeline.links.back().seam.outputs.push_back({norm(module, spec_.width), format});
  }

  SeamSpec seam_after(const std::string& module, bool bias) {
    if (!bias) return {};
    return {.bias = whole_vector({module + ".bias", spec_.width, 1, Kind::kBias})};
  }

  // Projections of the same input become one GEMM.
  Linear column_parallel(std::span<const Projection> projections, bool bias) {
    std::vector<Slice> weights;
    std::vector<Slice> biases;
    for (const auto& [module, outputs, share] : projections) {
      weights.push_back({layer_weight(module, outputs, spec_.width), share});
      biases.push_back({{module + ".bias", outputs, 1, Kind::kBias}, share});
    }
    return Linear(upload_.matrix(weights, options_.layer_format),
                  bias ? upload_.vector(biases) : Matrix{});
  }

  Linear row_parallel(const std::string& module, int inputs, const Share& share) {
    const Slice slice{.tensor = layer_weight(module, spec_.width, inputs), .cols = share};
    return Linear(upload_.matrix({&slice, 1}, options_.layer_format));
  }

  TensorSpec layer_weight(const std::string& module, int outputs, int inputs) const {
    return {module + ".weight", outputs, inputs,
            spec_.transposed_weights ? Kind::kTransposed : Kind::kMatrix};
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
  HeadShare heads_;
  Share columns_;
  std::string prefix_;
  Rotary rotary_;
};

}  // namespace

Model load_model(const ModelSpec& spec, TensorSource& source, Device& device,
                 const LoadOptions& options) {
  return ModelLoader(spec, source, device, options).load();
}

}  // namespace weft
