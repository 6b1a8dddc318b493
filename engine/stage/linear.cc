#include "weft/engine/stage/linear.h"

#include <algorithm>
#include <utility>

#include "weft/kernels/core/check.h"

namespace weft {
namespace {

constexpr Checker kChecker("linear");

Scaling dynamic_scaling_for(const Rows& weight) {
  return {weight.has_groups() ? Scaling::Kind::kPerGroup : Scaling::Kind::kPerRow};
}

}  // namespace

Linear::Linear(const Rows& weight, const Matrix& bias)
    : Linear(weight, dynamic_scaling_for(weight), nullptr, bias) {}

Linear::Linear(const Rows& weight, Scaling input_scaling, const std::int32_t* w_sums,
               const Matrix& bias)
    : shape_{weight.values.cols, weight.values.rows, {weight.values.dtype, input_scaling}},
      parts_{{Dense{weight, w_sums}, input_format(), {0, outputs()}}},
      bias_(bias) {}

Linear::Linear(const PackedWeights& weight, const Matrix& bias)
    : shape_{weight.inputs, weight.outputs, weight.dtype},
      parts_{{weight, input_format(), {0, outputs()}}},
      bias_(bias) {}

Linear::Linear(const Shape& shape, Multiply multiply, const Matrix& bias)
    : shape_(shape), bias_(bias) {
  const Rows weight{Matrix::dense(nullptr, input_format().dtype, outputs(), inputs())};
  parts_.push_back({Dense{weight, nullptr, std::move(multiply)}, input_format(), {0, outputs()}});
}

Linear Linear::side_by_side(std::span<const Linear> layers, DType floats, const Matrix& bias) {
  kChecker.that(!layers.empty(), "there are no layers to put side by side");
  Linear whole;
  whole.shape_ = {.inputs = layers.front().inputs(), .input_format = layers.front().input_format()};
  whole.bias_ = bias;
  for (const Linear& layer : layers) {
    kChecker.that(layer.inputs() == whole.inputs(), "layers side by side differ in their inputs");
    if (layer.input_format() != whole.input_format()) whole.shape_.input_format = floats;
    for (Part part : layer.parts_) {
      part.outputs = {whole.outputs() + part.outputs.begin, whole.outputs() + part.outputs.end};
      whole.parts_.push_back(std::move(part));
    }
    whole.shape_.outputs += layer.outputs();
  }
  return whole;
}

Linear Linear::without_bias() const {
  Linear plain = *this;
  plain.bias_ = {};
  return plain;
}

Linear Linear::per_expert(int experts) const {
  kChecker.that(parts_.size() == 1 && experts > 0 && outputs() % experts == 0,
                "the layer is not one GEMM with equal outputs for each expert");
  Linear one = *this;
  one.shape_.outputs /= experts;
  one.parts_.front().outputs = {0, one.outputs()};
  return one;
}

void Linear::apply(const Rows& x, const Matrix& out, Stream& stream, GemmChoice gemm) const {
  kChecker.that(
      std::ranges::count(parts_, input_format(), &Part::input_format) == std::ssize(parts_),
      "a layer whose parts read different formats needs an arena");
  kChecker.matrix("out", out, out.dtype, x.values.rows, outputs());
  for (const Part& part : parts_) multiply(part, x, out, stream, gemm, {});
}

Matrix Linear::apply(const Rows& x, DType dtype, const Context& ctx,
                     const ExpertBlocks& by_expert) const {
  const Matrix out = ctx.arena.matrix(dtype, x.values.rows, outputs());
  for (const Part& part : parts_) {
    Rows input = x;
    if (part.input_format != input_format()) {
      input = ctx.arena.rows(part.input_format, x.values.rows, inputs());
      ctx.stream.launch(Activate{.x = x.values, .out = input});
    }
    multiply(part, input, out, ctx.stream, ctx.gemm, by_expert);
  }
  return out;
}

Rows Linear::apply_gated(const Rows& x, DType dtype, Activation function, const Linear& next,
                         const Context& ctx, const ExpertBlocks& by_expert) const {
  const int width = next.inputs();
  const auto* dense = parts_.size() == 1 ? std::get_if<Dense>(&parts_.front().weights) : nullptr;
  if (dense == nullptr || dense->multiply) {
    const Matrix both = apply(x, dtype, ctx, by_expert);
    return next.activated_input(function, both.slice_cols({0, width}),
                                both.slice_cols({width, 2 * width}), ctx);
  }
  const Matrix both = ctx.arena.matrix(dtype, x.values.rows, outputs());
  const Rows out = ctx.arena.rows(next.input_format(), x.values.rows, width);
  ctx.stream.launch(GatedGemm{dense->product(x, bias_, both, ctx.gemm, by_expert), function, out});
  return out;
}

std::size_t Linear::scratch_bytes(DType dtype, int rows) const {
  std::size_t bytes = Arena::bytes_for(dtype, rows, outputs());
  for (const Part& part : parts_) {
    if (part.input_format != input_format()) {
      bytes += Arena::bytes_for(part.input_format, rows, inputs());
    }
  }
  return bytes;
}

Rows Linear::activated_input(Activation function, const Matrix& x, const Matrix& up,
                             const Context& ctx) const {
  const Rows out = ctx.arena.rows(input_format(), x.rows, x.cols);
  ctx.stream.launch(Activate{.function = function, .x = x, .up = up, .out = out});
  return out;
}

Tail Linear::deferred(const Rows& x) const {
  return [this, x](Range rows, const Matrix& partial, const Context& ctx) {
    apply(x.slice(rows), partial, ctx.stream, ctx.gemm);
  };
}

Gemm Linear::Dense::product(const Rows& x, const Matrix& bias, const Matrix& out, GemmChoice gemm,
                            const ExpertBlocks& by_expert) const {
  return {.x = x,
          .w = weight,
          .w_sums = sums,
          .bias = bias,
          .out = out,
          .sm_budget = gemm.sm_budget,
          .engine = gemm.engine,
          .by_expert = by_expert};
}

void Linear::multiply(const Part& part, const Rows& x, const Matrix& out, Stream& stream,
                      GemmChoice gemm, const ExpertBlocks& by_expert) const {
  kChecker.optional("bias", bias_, out.dtype, 1, outputs());
  const Matrix bias = bias_.present() ? bias_.slice_cols(part.outputs) : Matrix{};
  if (const auto* packed = std::get_if<PackedWeights>(&part.weights)) {
    return stream.launch(PackedGemm{.x = x.values,
                                    .w = *packed,
                                    .bias = bias,
                                    .out = out.slice_cols(part.outputs),
                                    .by_expert = by_expert});
  }
  const auto& dense = std::get<Dense>(part.weights);
  const Gemm op = dense.product(x, bias, out.slice_cols(part.outputs), gemm, by_expert);
  dense.multiply ? dense.multiply(op, stream) : stream.launch(op);
}

}  // namespace weft
