#include "weft/engine/model/vocabulary_loader.h"

#include "weft/engine/model/stages.h"
#include "weft/engine/model/stored_names.h"

namespace weft {

VocabularyShard load_vocabulary(const Loading& loading, const std::string& prefix) {
  const auto& [spec, options, source, upload, linears] = loading;
  const ModuleNames& names = spec.names;
  const auto table = [&](const std::string& module, int rows) {
    return Slice{{module + ".weight", rows, loading.spec.width},
                 share_vocabulary(rows, loading.options.rank)};
  };
  const auto send = [&](const Slice& slice) {
    return TableShard{loading.upload.matrix({&slice, 1}, loading.options.dtype).values,
                      slice.rows.range.begin};
  };

  const std::string head_name = stored_head(names, source);
  Slice embedding = table(prefix + names.token_embedding, spec.vocab_size);
  const Slice head = table(head_name, spec.vocab_size);
  loading.refuse_tensors_of(prefix + names.token_embedding, "weight", "a quantized embedding");
  const std::optional<Linear> quantized_head =
      linears.quantized_head({.module = {.name = head_name,
                                         .outputs = spec.vocab_size,
                                         .inputs = spec.width,
                                         .is_head = true},
                              .has_bias = spec.head_bias,
                              .outputs = head.rows});
  const bool float_head = !quantized_head && source.has(head.tensor.name);
  // A tied checkpoint may hold either tensor, or both, and then they may differ after all.
  if (spec.tied_head && !source.has(embedding.tensor.name) && float_head) embedding = head;
  const bool shared = spec.tied_head && (!float_head || upload.equal(embedding, head));
  const TableShard tokens = send(embedding);
  const Linear unbiased =
      quantized_head ? *quantized_head : Linear({shared ? tokens.rows : send(head).rows});

  Matrix bias;
  if (spec.head_bias) {
    const Slice slice{{head_name + ".bias", spec.vocab_size, 1, TensorSpec::Kind::kBias},
                      head.rows};
    bias = upload.row(upload.read_vector(slice), DType::kF32);  // As the logits are.
  }
  TableShard positions;
  if (!names.position_embedding.empty()) {
    positions = send(table(prefix + names.position_embedding, spec.max_positions));
  }
  return {std::make_unique<EmbeddingStage>(tokens, positions),
          Linear::side_by_side({&unbiased, 1}, options.dtype, bias)};
}

}  // namespace weft
