// A mixture of experts as a stage. Every rank routes all tokens, and runs its share of the experts.
#pragma once

#include <vector>

#include "weft/engine/model/spec.h"
#include "weft/engine/stage/linear.h"

namespace weft {

class ExpertsStage final : public Stage {
 public:
  struct Parts {
    DType dtype = DType::kBF16;
    Activation activation = Activation::kSilu;
    ExpertSpec spec;
    Range own;  // The experts that this rank has, whole or in part.
    Linear router;
    Linear up;  // Of each expert: the gate's outputs, then its own.
    Linear down;
  };

  explicit ExpertsStage(Parts parts) : parts_(std::move(parts)) {}

  // What the router reads, and then what the experts read, if that differs.
  std::vector<RowFormat> input_formats() const;

  Tail run(const Chunk& chunk, const Context& ctx) const override;
  std::size_t scratch_bytes(int rows) const override;
  bool has_long_body() const override { return true; }

 private:
  ExpertBlocks blocks_shape(int rows) const;
  RouteTokens route(const Rows& x, const Context& ctx) const;

  Parts parts_;
};

}  // namespace weft
