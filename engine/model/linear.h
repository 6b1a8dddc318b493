// One rank's shard of a linear layer, in whatever format its weights have.
#pragma once

#include "weft/engine/stage/stage.h"

namespace weft {

class Linear {
 public:
  Linear() = default;
  explicit Linear(const Rows& weight, const Matrix& bias = {}) : weight_(weight), bias_(bias) {}

  int inputs() const { return weight_.values.cols; }
  int outputs() const { return weight_.values.rows; }
  // What the operator before it must produce.
  DType input_format() const { return weight_.values.dtype; }

  void apply(const Rows& x, const Matrix& out, Stream& stream, int sm_budget = 0) const {
    stream.launch(Gemm{.x = x, .w = weight_, .bias = bias_, .out = out, .sm_budget = sm_budget});
  }

  // Into the arena.
  Matrix apply(const Rows& x, DType dtype, const Context& ctx) const {
    const Matrix out = ctx.arena.matrix(dtype, x.values.rows, outputs());
    apply(x, out, ctx.stream, ctx.sm_budget);
    return out;
  }

  Tail deferred(const Rows& x) const {
    return [this, x](Range rows, const Matrix& partial, const Context& ctx) {
      apply(x.slice(rows), partial, ctx.stream, ctx.sm_budget);
    };
  }

 private:
  Rows weight_;
  Matrix bias_;
};

}  // namespace weft
