// The MLP as a stage. Models and the collective matmul library both run it.
#pragma once

#include "weft/engine/stage/linear.h"

namespace weft {

class MlpStage final : public Stage {
 public:
  struct Parts {
    DType dtype = DType::kBF16;
    Activation activation = Activation::kSilu;
    bool gated = true;
    Linear up;  // With a gate: the gate's outputs, then its own.
    Linear down;
    Matrix factors{};  // Optional without a gate: one row, which multiplies the activation.
  };

  explicit MlpStage(Parts parts) : parts_(std::move(parts)) {}

  Tail run(const Chunk& chunk, const Context& ctx) const override;
  std::size_t scratch_bytes(int rows) const override;
  bool has_long_body() const override { return true; }

 private:
  Parts parts_;
};

}  // namespace weft
