// Batch-invariant attention on Hopper: the prefill kernel over fixed spans, for rows of every kind.
#include "weft/kernels/cuda/attention/hopper/kernel.cuh"

namespace weft::cuda::attention {
namespace hopper {
namespace {

// A block takes a query whose spans were shared out, and a thread four columns.
template <typename Half>
__global__ void fold_parts(const __grid_constant__ Attention op, const Spans spans) {
  admit_next_kernel();
  const int row = blockIdx.x / op.heads.query_heads;
  const int head = blockIdx.x % op.heads.query_heads;
  const Range own = Spans::of(visible_keys(op.batch.segments[row].context - 1, op.window));
  const float* scales = op.cache.value_scales;
  const float value_scale = scales != nullptr ? scales[op.heads.kv_head_of(head)] : 1;
  await_previous_kernel();
  if (!spans.are_shared(own)) return;

  Softmax softmax;
  float4 out{};
#pragma unroll 8
  for (int i = 0; i < own.size(); ++i) {
    const float4* part = spans.part(blockIdx.x, i, op.heads.head_size);
    const Fold fold(softmax, *reinterpret_cast<const Softmax*>(part));
    const float4 next = part[1 + threadIdx.x];
    softmax = fold.softmax();
    out = {fold(out.x, next.x), fold(out.y, next.y), fold(out.z, next.z), fold(out.w, next.w)};
  }
  const float factor = output_factor(softmax, value_scale);
  Half* to = static_cast<Half*>(op.out.data) + row * op.out.stride + head * op.heads.head_size;
  reinterpret_cast<uint2*>(to)[threadIdx.x] = {pack<Half>(out.x * factor, out.y * factor),
                                               pack<Half>(out.z * factor, out.w * factor)};
}

// The first `count` segments, none of them marked as decoding.
Attention as_prefill(Attention op, int count) {
  if (count < op.batch.count) op.out.rows = op.queries.rows = count;
  op.batch.count = count;
  op.batch.decode_count = 0;
  return op;
}

}  // namespace
}  // namespace hopper

void launch_hopper_invariant(const Attention& op, const Launcher& launcher) {
  using namespace hopper;
  // Further blocks would mostly find no span, and keep the next product from starting early.
  constexpr int kMostSplits = 16;
  const int sm_count = launcher.limits().sms_within(op.sm_budget);
  const int head_size = op.heads.head_size;
  const std::span quads(reinterpret_cast<float4*>(launcher.scratch().data()),
                        Launcher::kScratchBytes / sizeof(float4));
  const std::size_t carried =
      std::size_t{kAttendingThreads} * sm_count * Spans::carry_quads(head_size);
  Checker("Attention")
      .that(carried <= quads.size(), "this GPU has more SMs than the scratch memory has room for");
  const Spans in_turn{.carries = quads.data()};

  const int decodes = op.batch.decode_count;
  const Attention decoding = as_prefill(op, decodes);
  const int tickets = prefill_tiles(decoding) * op.heads.kv_heads;
  if (decodes == 0 || 2 * tickets > sm_count) {
    return launch_tiles<true>(as_prefill(op, op.batch.count), in_turn, launcher);
  }

  const int queries = decodes * op.heads.query_heads;
  const Spans at_once{.splits = std::min(sm_count / tickets, kMostSplits),
                      .most_parts = static_cast<int>((quads.size() - carried) / queries /
                                                     Spans::part_quads(head_size)),
                      .parts = quads.data() + carried,
                      .carries = quads.data()};
  launch_tiles<true>(decoding, at_once, launcher);
  with_half_type(Checker("Attention"), op.out.dtype, [&]<typename Half>(Half) {
    launch("folding the spans of attention", fold_parts<Half>,
           {.blocks = dim3(queries), .threads = dim3(head_size / 4)}, launcher, decoding, at_once);
  });
  if (op.batch.count > decodes) launch_tiles<true>(op, in_turn, launcher);
}

}  // namespace weft::cuda::attention
