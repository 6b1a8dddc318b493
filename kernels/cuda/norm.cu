#include "weft/kernels/cuda/add_norm.cuh"
#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {
namespace {

template <typename Half, Forms kForms>
__global__ __launch_bounds__(kMaxBlockThreads) void add_norm(const __grid_constant__ AddNorm op) {
  admit_next_kernel();
  RowShare<Half, kNormPackets, kForms> share(op.branch.cols);
  const int row = decltype(share)::Threads::row();

  // Every model has this weight. The registers do not hold the rarer constants as well.
  const auto weight = share.load(op.outputs[0].norm.weight, 0);
  if (!share.kPlain && row == 0) prefetch_constants(share, op);
  await_previous_kernel();
  add_norm_row(share, op, row, weight);
}

// A residual sum and an RMS norm, as most models have them. With one row the time is that of a
// thread's instructions: on an H100, 1.2 us without the tests for options and 1.9 us with them.
bool is_plain(const AddNorm& op, const RowLayout& layout) {
  const Norm& norm = op.outputs[0].norm;
  return layout.blocks == 1 && op.residual_in.present() && !op.bias.present() &&
         op.branch_norm.kind == NormKind::kNone && !op.normalized_residual &&
         op.output_count == 1 && norm.kind == NormKind::kRms && !norm.bias.present();
}

}  // namespace

void run(const AddNorm& op, Launcher& launcher) {
  if (op.branch.rows == 0) return;
  const Checker checker("AddNorm");
  with_forms(checker, op.residual.dtype, is_common(op), [&]<typename Half, Forms kForms>() {
    const RowLayout layout = norm_layout(checker, op.branch.cols, launcher.limits());
    const bool plain = kForms == Forms::kCommon && is_plain(op, layout);
    launch("launching AddNorm", plain ? add_norm<Half, Forms::kPlain> : add_norm<Half, kForms>,
           grid_of(layout, op.branch.rows), launcher, checked(checker, op));
  });
}

}  // namespace weft::cuda
