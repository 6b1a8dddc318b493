// What the loaders of a model's parts share.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engine/model/linear_loader.h"
#include "weft/engine/model/model.h"

namespace weft {

// Attention or an MLP, without the norms and the bias that the seams around it apply.
struct Branch {
  std::unique_ptr<Stage> stage;
  std::vector<RowFormat> inputs;      // All of one norm.
  std::vector<std::string> biased{};  // The modules whose biases follow its reduction.
};

// This rank's outputs of one projection, which has `outputs` in all.
struct Columns {
  std::string name;
  int outputs = 0;
  Share share;
};

struct Loading {
  const ModelSpec& spec;
  const LoadOptions& options;
  TensorSource& source;
  Uploader& upload;
  LinearLoader& linears;

  // Takes its name after `scope`. An empty one gives kNone.
  Norm norm(const std::string& scope, const std::string& name, int width) const;
  ModuleSpec layer_module(std::string name, int outputs, int inputs) const;
  // Projections of one input, from their own modules or from the one that holds them all.
  std::vector<Projection> column_shares(const std::string& scope, const std::string& fused,
                                        bool bias, const std::vector<Columns>& parts) const;
  // `meaning` says what any tensor of the module but `except` would belong to.
  void refuse_tensors_of(const std::string& module, std::string_view except,
                         std::string_view meaning) const;
};

// The module that holds this one.
std::string parent_of(const std::string& module);

float rounded_to(DType dtype, float value);

}  // namespace weft
