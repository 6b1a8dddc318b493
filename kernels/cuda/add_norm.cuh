// AddNorm on one row, for its own kernel and for the peer all-reduce.
#pragma once

#include "weft/kernels/core/norm.h"
#include "weft/kernels/cuda/row_share.cuh"

namespace weft::cuda {

template <typename Share>
__device__ void add(typename Share::Values& values, const typename Share::Packed& term) {
  const auto terms = Share::unpack(term);
  Share::each([&](int i) { values[i] = values[i] + terms[i]; });
}

template <typename Share>
__device__ void normalize(Share& share, const Norm& norm, const typename Share::Packed& weight,
                          typename Share::Values& values) {
  if (!Share::kPlain && norm.kind == NormKind::kNone) return;
  const float per_element = 1.0F / share.width();
  if (!Share::kPlain && norm.kind == NormKind::kLayer) {
    const float mean = share.reduce(values, Sum(), Sum()) * per_element;
    share.each([&](int i) { values[i] = map([=](float x) { return x - mean; }, values[i]); });
  }
  const float squares =
      share.reduce(values, [](float total, float x) { return fmaf(x, x, total); }, Sum());
  const float factor = rsqrtf(squares * per_element + norm.epsilon);
  const auto weights = share.unpack(weight);
  const auto weigh = [&](float x, float w) { return x * factor * (norm.weight_offset + w); };
  share.each([&](int i) { values[i] = map(weigh, values[i], weights[i]); });
  if (!Share::kPlain && norm.bias.data != nullptr) add<Share>(values, share.load(norm.bias, 0));
}

template <typename Share>
__device__ void prefetch_constants(const Share& share, const AddNorm& op) {
  share.prefetch(op.bias);
  for (const Norm* norm : {&op.branch_norm, &op.outputs[0].norm, &op.outputs[1].norm}) {
    share.prefetch(norm->weight);
    share.prefetch(norm->bias);
  }
}

// `weight` is the first output's, which a kernel can load before its input is ready.
template <typename Share>
__device__ void add_norm_row(Share& share, const AddNorm& op, int row,
                             typename Share::Packed weight) {
  constexpr bool kOptions = !Share::kPlain;
  const bool normalized_residual = kOptions && op.normalized_residual;
  typename Share::Packed residual;
  auto values = share.with_elements(op.branch, [&]<typename Element>(Element) {
    const auto branch = share.template load<Element>(op.branch, row);
    residual = share.load(op.residual_in, row);
    const float factor = share.factor_of(op.branch_scale, row);
    typename Share::Values scaled;
    share.each([&](int i) { scaled[i] = share.scaled(widen<Element>(branch[i]), factor); });
    return scaled;
  });
  if (kOptions && op.bias.data != nullptr) add<Share>(values, share.load(op.bias, 0));
  if (kOptions && op.branch_norm.kind != NormKind::kNone) {
    normalize(share, op.branch_norm, share.load(op.branch_norm.weight, 0), values);
  }
  add<Share>(values, residual);
  const auto sum = share.pack(values);
  if (!normalized_residual) share.store(sum, op.residual, row);

#pragma unroll
  for (int i = 0; i < (kOptions ? kMaxNormOutputs : 1); ++i) {
    if (i > 0 && i == op.output_count) break;
    const AddNorm::Output& output = op.outputs[i];
    if (i > 0) weight = share.load(output.norm.weight, 0);
    values = share.unpack(sum);
    normalize(share, output.norm, weight, values);
    if (i == 0 && normalized_residual) share.store(share.pack(values), op.residual, row);
    share.store(values, output.rows, row);
  }
}

inline bool is_common(const AddNorm& op) {
  bool common = is_common(op.branch, op.branch_scale);
  for (int i = 0; i < op.output_count; ++i) common = common && is_common(op.outputs[i].rows);
  return common;
}

// The kernel fetches what a norm points to before it looks at the kind.
inline Norm checked(const Checker& checker, const Norm& norm) {
  if (norm.kind == NormKind::kNone) return {};
  checker.aligned("a norm's weight", norm.weight);
  check_packets(checker, "a norm's bias", norm.bias);
  return norm;
}

inline AddNorm checked(const Checker& checker, AddNorm op) {
  checker.aligned("branch", op.branch);
  check_packets(checker, "bias", op.bias);
  check_packets(checker, "residual_in", op.residual_in);
  checker.aligned("residual", op.residual);
  op.branch_norm = checked(checker, op.branch_norm);
  for (int i = 0; i < kMaxNormOutputs; ++i) {
    AddNorm::Output& output = op.outputs[i];
    if (i >= op.output_count) output = {};
    output.norm = checked(checker, output.norm);
    checker.aligned("an output", output.rows.values);
  }
  return op;
}

}  // namespace weft::cuda
