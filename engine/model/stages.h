// The stages that models are made of. Each says what it computes and nothing about when.
#pragma once

#include "weft/engine/model/spec.h"
#include "weft/engine/stage/linear.h"

namespace weft {

// Both tables are dealt out by rows, so the reduction adds each token and each position once.
class EmbeddingStage final : public Stage {
 public:
  EmbeddingStage(const TableShard& tokens, const TableShard& positions)
      : tokens_(tokens), positions_(positions) {}

  Tail run(const Chunk& chunk, const Context& ctx) const override;
  std::size_t scratch_bytes(int /*rows*/) const override { return 0; }

 private:
  TableShard tokens_;
  TableShard positions_;
};

class AttentionStage final : public Stage {
 public:
  struct Parts {
    DType dtype = DType::kBF16;
    int layer = 0;
    LayerSpec spec;
    HeadMap heads;
    Linear qkv;
    Norm query_norm;
    Norm key_norm;
    Rotary rotary;
    float score_cap = 0;
    Alibi alibi;
    Linear out;
  };

  explicit AttentionStage(Parts parts) : parts_(std::move(parts)) {}

  Tail run(const Chunk& chunk, const Context& ctx) const override;
  std::size_t scratch_bytes(int rows) const override;
  bool reads_earlier_rows() const override { return true; }

 private:
  Parts parts_;
};

// Two stages that share one reduction. They read the first and the last of the chunk's inputs.
class ParallelStage final : public Stage {
 public:
  // `dtype` and `width` are those of the partial sums.
  ParallelStage(std::unique_ptr<Stage> first, std::unique_ptr<Stage> second, DType dtype, int width)
      : first_(std::move(first)), second_(std::move(second)), dtype_(dtype), width_(width) {}

  Tail run(const Chunk& chunk, const Context& ctx) const override;
  std::size_t scratch_bytes(int rows) const override;
  bool reads_earlier_rows() const override;
  bool has_long_body() const override;

 private:
  std::unique_ptr<Stage> first_;
  std::unique_ptr<Stage> second_;
  DType dtype_;
  int width_;
};

}  // namespace weft
