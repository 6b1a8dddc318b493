#include "weft/engine/quantize/inventory.h"

#include <fmt/core.h>

#include <utility>

#include "weft/engine/model/stored_names.h"

namespace weft::quantize {
namespace {

using Kind = TensorSpec::Kind;

struct Projection {
  std::string role;
  int outputs = 0;
  std::optional<int> writes{};
  int first_written = 0;
};

class Lister {
 public:
  Lister(const ModelSpec& spec, const TensorSource& source)
      : spec_(spec), names_(spec.names), source_(source), prefix_(stored_prefix(names_, source)) {}

  Inventory list() && {
    const TensorSpec head{names_.head + ".weight", spec_.vocab_size, spec_.width};
    Part& embedding = add({names_.token_embedding + ".weight", spec_.vocab_size, spec_.width});
    const bool head_is_embedding =
        spec_.tied_head && source_.has(head.name) && !source_.has(embedding.source.name);
    if (head_is_embedding) embedding.source = head;
    for (int layer = 0; layer < std::ssize(spec_.layers); ++layer) {
      scope_ = fmt::format("{}.{}.", names_.layers, layer);
      add_attention();
      add_mlp();
    }
    add_norm(names_.final_norm, spec_.width);
    if (!head_is_embedding && (!spec_.tied_head || source_.has(head.name))) {
      inventory_.parts.push_back({head, head});
    }
    return std::move(inventory_);
  }

 private:
  void add_attention() {
    const int query = spec_.query_heads * spec_.head_size;
    const int kv = spec_.kv_heads * spec_.head_size;
    const int normed = add_input({spec_.width});
    const int mixed = add_input({query, spec_.head_size, spec_.query_heads / spec_.kv_heads});
    add_norm(scope_ + names_.attention_norm, spec_.width, normed);
    add_gemm(normed, {{names_.query, query}, {names_.key, kv}, {names_.value, kv, mixed}},
             spec_.qkv_bias, names_.fused_qkv);
    add_optional_norm(names_.query_norm, spec_.head_size);
    add_optional_norm(names_.key_norm, spec_.head_size);
    add_gemm(mixed, {{names_.attention_out, spec_.width}}, spec_.attention_out_bias);
    add_optional_norm(names_.attention_out_norm, spec_.width);
  }

  void add_mlp() {
    const int normed = add_input({spec_.width});
    const int hidden = add_input({spec_.mlp_width});
    add_norm(scope_ + names_.mlp_norm, spec_.width, normed);
    add_gemm(normed, {{names_.mlp_gate, spec_.mlp_width}, {names_.mlp_up, spec_.mlp_width, hidden}},
             spec_.mlp_bias, names_.fused_gate_up);
    add_gemm(hidden, {{names_.mlp_down, spec_.width}}, spec_.mlp_bias);
    add_optional_norm(names_.mlp_out_norm, spec_.width);
  }

  int add_input(const GemmInput& input) {
    inventory_.inputs.push_back(input);
    return static_cast<int>(inventory_.inputs.size()) - 1;
  }

  void add_norm(const std::string& module, int width, std::optional<int> writes = {}) {
    Part& gain = add({module + ".weight", width, 1, Kind::kGain});
    gain.writes = writes;
    gain.offset = spec_.norm_weight_offset;
  }

  void add_optional_norm(const std::string& role, int width) {
    if (!role.empty()) add_norm(scope_ + role, width);
  }

  // The source may hold all the projections in one module, `fused`. They stay there only if they
  // have no names of their own.
  void add_gemm(int reads, std::vector<Projection> projections, bool bias,
                const std::string& fused = {}) {
    const bool is_fused = stores_fused(source_, prefix_ + scope_, projections.front().role, fused);
    int all_outputs = 0;
    for (const Projection& projection : projections) all_outputs += projection.outputs;
    if (const Projection last = projections.back(); last.role.empty()) {
      projections = {{fused, all_outputs, last.writes, all_outputs - last.outputs}};
    }

    for (int first_row = 0; const Projection& projection : projections) {
      const auto add_tensor = [&](const char* suffix, int cols, Kind kind) -> Part& {
        Part& part = add({scope_ + projection.role + suffix, projection.outputs, cols, kind});
        part.writes = projection.writes;
        part.first_written = projection.first_written;
        if (is_fused) {
          part.source = {prefix_ + scope_ + fused + suffix, all_outputs, cols, kind};
          part.first_row = first_row;
        }
        return part;
      };
      Part& weight = add_tensor(".weight", inventory_.inputs[reads].width, Kind::kMatrix);
      weight.reads = reads;
      weight.role = projection.role;
      if (bias) add_tensor(".bias", 1, Kind::kBias);
      first_row += projection.outputs;
    }
  }

  // Takes a name without the prefix.
  Part& add(const TensorSpec& tensor) {
    Part part{tensor, tensor};
    part.tensor.name = names_.prefix + tensor.name;
    part.source.name = prefix_ + tensor.name;
    return inventory_.parts.emplace_back(std::move(part));
  }

  const ModelSpec& spec_;
  const ModuleNames& names_;
  const TensorSource& source_;
  std::string prefix_;  // The source's.
  Inventory inventory_;
  std::string scope_;
};

}  // namespace

Inventory take_inventory(const ModelSpec& spec, const TensorSource& source) {
  return Lister(spec, source).list();
}

}  // namespace weft::quantize
