// One rank's shard of a linear layer, in whatever format its weights have.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <variant>
#include <vector>

#include "weft/engine/stage/stage.h"

namespace weft {

class Linear {
 public:
  // Enqueues `op` with weights of the caller's own, of which op.w gives only the shape. It may be
  // called for any range of rows, on any stream.
  using Multiply = std::function<void(const Gemm& op, Stream& stream)>;
  struct Shape {
    int inputs = 0;
    int outputs = 0;
    RowFormat input_format;
  };

  Linear() = default;
  // `weight` is [outputs, inputs], and `bias` [1, outputs]. Inputs of 8 bits have dynamic scales,
  // per group if the weights have them so.
  explicit Linear(const Rows& weight, const Matrix& bias = {});
  // For inputs that are scaled otherwise. `w_sums` is as in Gemm.
  Linear(const Rows& weight, Scaling input_scaling, const std::int32_t* w_sums,
         const Matrix& bias = {});
  explicit Linear(const PackedWeights& weight, const Matrix& bias = {});
  Linear(const Shape& shape, Multiply multiply, const Matrix& bias = {});

  // Layers of one input whose outputs follow each other; `bias` stands for all of theirs. Unless
  // they read the same format, the result reads `floats` and quantizes them for each.
  static Linear side_by_side(std::span<const Linear> layers, DType floats, const Matrix& bias = {});

  int inputs() const { return shape_.inputs; }
  int outputs() const { return shape_.outputs; }
  // What the operator before it must produce.
  RowFormat input_format() const { return shape_.input_format; }

  const Matrix& bias() const { return bias_; }
  Linear without_bias() const;
  // Takes the weights of its one GEMM as those of so many experts, one below the other. Its outputs
  // are then one expert's, and it multiplies only rows that are sorted `by_expert`.
  Linear per_expert(int experts) const;

  // Refuses a layer that has to quantize its input.
  void apply(const Rows& x, const Matrix& out, Stream& stream, GemmChoice gemm = {}) const;
  // Into the arena.
  Matrix apply(const Rows& x, DType dtype, const Context& ctx,
               const ExpertBlocks& by_expert = {}) const;
  // What that takes from the arena.
  std::size_t scratch_bytes(DType dtype, int rows) const;

  // function(x) * up in the arena, in the format that this layer reads.
  Rows activated_input(Activation function, const Matrix& x, const Matrix& up,
                       const Context& ctx) const;

  // The same for `next`, of the two halves of this layer's result.
  Rows apply_gated(const Rows& x, DType dtype, Activation function, const Linear& next,
                   const Context& ctx, const ExpertBlocks& by_expert = {}) const;

  Tail deferred(const Rows& x) const;

 private:
  struct Dense {
    Rows weight;
    const std::int32_t* sums = nullptr;
    Multiply multiply{};

    Gemm product(const Rows& x, const Matrix& bias, const Matrix& out, GemmChoice gemm,
                 const ExpertBlocks& by_expert) const;
  };
  // One GEMM.
  struct Part {
    std::variant<Dense, PackedWeights> weights;
    RowFormat input_format;
    Range outputs;
  };

  void multiply(const Part& part, const Rows& x, const Matrix& out, Stream& stream, GemmChoice gemm,
                const ExpertBlocks& by_expert) const;

  Shape shape_;
  std::vector<Part> parts_;
  Matrix bias_;
};

}  // namespace weft
