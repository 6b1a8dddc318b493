#include "weft/engine/model/model.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "weft/engine/model/attention_loader.h"
#include "weft/engine/model/mlp_loader.h"
#include "weft/engine/model/stages.h"
#include "weft/engine/model/stored_names.h"
#include "weft/engine/model/vocabulary_loader.h"

namespace weft {
namespace {

using Residual = SeamSpec::Residual;

// Puts the stages in their order, with the seams between them.
class Assembly {
 public:
  Assembly(const Loading& loading, Model& model)
      : loading_(loading),
        spec_(loading.spec),
        names_(spec_.names),
        dtype_(loading.options.dtype),
        prefix_(stored_prefix(names_, loading.source)),
        attention_(loading),
        model_(model) {}

  void run() {
    model_.pipeline = {.dtype = dtype_, .width = spec_.width};
    model_.heads = attention_.heads();
    model_.logit_cap = spec_.logit_cap;
    add_embedding_and_head();
    for (int layer = 0; layer < std::ssize(spec_.layers); ++layer) add_layer(layer);
    model_.attention_cost = AttentionCost(spec_, prevailing_format());
    request_inputs(prefix_, names_.final_norm, {dtype_});
  }

 private:
  void add_embedding_and_head() {
    VocabularyShard shard = load_vocabulary(loading_, prefix_);
    model_.head = std::move(shard.head);
    links().push_back({std::move(shard.embedding),
                       {.branch_scale = rounded_to(dtype_, spec_.embedding_scale),
                        .branch_norm = loading_.norm(prefix_, names_.embedding_norm, spec_.width),
                        .residual = Residual::kStart}});
  }

  void add_layer(int layer) {
    const std::string scope = fmt::format("{}{}.{}.", prefix_, names_.layers, layer);
    Branch attention = attention_.load(scope, layer);
    model_.kv_scales.push_back(attention_.load_kv_scales(scope));
    Branch mlp = (spec_.layers[layer].has_experts ? load_experts : load_mlp)(loading_, scope);
    if (spec_.wiring == Wiring::kParallel) {
      add_parallel(scope, std::move(attention), std::move(mlp));
    } else {
      add(scope, names_.attention_norm, std::move(attention), names_.attention_out_norm);
      add(scope, names_.mlp_norm, std::move(mlp), names_.mlp_out_norm);
    }
  }

  void add(const std::string& scope, const std::string& norm, Branch branch,
           const std::string& out_norm) {
    request_inputs(scope, norm, branch.inputs);
    if (spec_.wiring == Wiring::kNormalizedResidual) {
      Residual& residual = links().back().seam.residual;
      residual = residual == Residual::kStart ? Residual::kNormalizedStart : Residual::kNormalized;
    }
    links().push_back({std::move(branch.stage),
                       {.bias = summed_biases(branch.biased),
                        .branch_norm = loading_.norm(scope, out_norm, spec_.width)}});
  }

  void add_parallel(const std::string& scope, Branch attention, Branch mlp) {
    request_inputs(scope, names_.attention_norm, attention.inputs);
    if (names_.mlp_norm != names_.attention_norm || mlp.inputs != attention.inputs) {
      request_inputs(scope, names_.mlp_norm, mlp.inputs);
    }
    mlp.biased.insert(mlp.biased.end(), attention.biased.begin(), attention.biased.end());
    links().push_back({std::make_unique<ParallelStage>(std::move(attention.stage),
                                                       std::move(mlp.stage), dtype_, spec_.width),
                       {.bias = summed_biases(mlp.biased)}});
  }

  // A stage's norm runs in the seam before it.
  void request_inputs(const std::string& scope, const std::string& name,
                      const std::vector<RowFormat>& formats) {
    const Norm norm = loading_.norm(scope, name, spec_.width);
    for (const RowFormat& format : formats) links().back().seam.outputs.push_back({norm, format});
  }

  Matrix summed_biases(const std::vector<std::string>& modules) const {
    if (modules.empty()) return {};
    std::vector<float> sum(spec_.width);
    for (const std::string& module : modules) {
      const Slice bias{{module + ".bias", spec_.width, 1, TensorSpec::Kind::kBias}};
      std::ranges::transform(sum, loading_.upload.read_vector(bias), sum.begin(), std::plus());
    }
    return loading_.upload.row(sum, dtype_);
  }

  // What most stages read, which is the same on all ranks. A router's input does not count.
  DType prevailing_format() const {
    int balance = 0;
    for (const Pipeline::Link& link : model_.pipeline.links) {
      const std::vector<SeamSpec::Output>& outputs = link.seam.outputs;
      if (!outputs.empty()) balance += is_float(outputs.back().format.dtype) ? -1 : 1;
    }
    return balance > 0 ? DType::kI8 : dtype_;
  }

  std::vector<Pipeline::Link>& links() { return model_.pipeline.links; }

  const Loading& loading_;
  const ModelSpec& spec_;
  const ModuleNames& names_;
  DType dtype_;
  std::string prefix_;
  AttentionLoader attention_;
  Model& model_;
};

}  // namespace

Model load_model(const ModelSpec& spec, TensorSource& source, Device& device,
                 const LoadOptions& options) {
  if (options.quantize && !spec.format.method.empty()) {
    throw std::invalid_argument(
        fmt::format("the checkpoint is already quantized, by {}\n  leave --quantization out",
                    spec.format.method));
  }
  Model model;
  Uploader upload(device, source, options.dtype, model.memory);
  LinearLoader linears(spec.format, source, upload,
                       {options.dtype, options.quantize, device.info().multiplies_fp8});
  const Loading loading{spec, options, source, upload, linears};
  Assembly(loading, model).run();
  model.quantized = linears.report();
  upload.finish();
  return model;
}

}  // namespace weft
