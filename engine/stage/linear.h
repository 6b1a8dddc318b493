// One rank's shard of a linear layer, in whatever format its weights have.
#pragma once

#include <functional>
#include <utility>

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
    DType input_format = DType::kBF16;
  };

  Linear() = default;
  // `weight` is [outputs, inputs], and `bias` [1, outputs].
  explicit Linear(const Rows& weight, const Matrix& bias = {}) : weight_(weight), bias_(bias) {}
  Linear(const Shape& shape, Multiply multiply, const Matrix& bias = {})
      : weight_{Matrix::dense(nullptr, shape.input_format, shape.outputs, shape.inputs)},
        bias_(bias),
        multiply_(std::move(multiply)) {}

  int inputs() const { return weight_.values.cols; }
  int outputs() const { return weight_.values.rows; }
  // What the operator before it must produce.
  DType input_format() const { return weight_.values.dtype; }

  const Matrix& bias() const { return bias_; }
  Linear without_bias() const {
    Linear plain = *this;
    plain.bias_ = {};
    return plain;
  }

  void apply(const Rows& x, const Matrix& out, Stream& stream, GemmChoice gemm = {}) const {
    const Gemm op{.x = x,
                  .w = weight_,
                  .bias = bias_,
                  .out = out,
                  .sm_budget = gemm.sm_budget,
                  .engine = gemm.engine};
    multiply_ ? multiply_(op, stream) : stream.launch(op);
  }

  // Into the arena.
  Matrix apply(const Rows& x, DType dtype, const Context& ctx) const {
    const Matrix out = ctx.arena.matrix(dtype, x.values.rows, outputs());
    apply(x, out, ctx.stream, ctx.gemm);
    return out;
  }

  // function(x) * up in the arena, in the format that this layer reads.
  Rows activated_input(Activation function, const Matrix& x, const Matrix& up,
                       const Context& ctx) const {
    const Rows out = ctx.arena.rows(input_format(), x.rows, x.cols);
    ctx.stream.launch(Activate{.function = function, .x = x, .up = up, .out = out});
    return out;
  }

  Tail deferred(const Rows& x) const {
    return [this, x](Range rows, const Matrix& partial, const Context& ctx) {
      apply(x.slice(rows), partial, ctx.stream, ctx.gemm);
    };
  }

 private:
  Rows weight_;
  Matrix bias_;
  Multiply multiply_;
};

}  // namespace weft
