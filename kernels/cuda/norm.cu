#include "weft/kernels/cuda/add_norm.cuh"
#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {
namespace {

template <typename Half, Forms kForms>
__global__ __launch_bounds__(kMaxBlockThreads) void add_norm(const __grid_constant__ AddNorm op) {
  admit_next_kernel();
  RowShare<Half, kNormPackets, kForms> share(op.branch.cols);
  const int row = RowTeam::row();

  // Every model has this weight. The registers do not hold the rarer constants as well.
  const auto weight = share.load(op.outputs[0].norm.weight, 0);
  if (row == 0) prefetch_constants(share, op);
  await_previous_kernel();
  add_norm_row(share, op, row, weight);
}

}  // namespace

void run(const AddNorm& op, Launcher& launcher) {
  if (op.branch.rows == 0) return;
  const Checker checker("AddNorm");
  with_forms(checker, op.residual.dtype, is_common(op), [&]<typename Half, Forms kForms>() {
    launch("launching AddNorm", add_norm<Half, kForms>,
           grid_of(norm_layout(checker, op.branch.cols, launcher.limits()), op.branch.rows),
           launcher, checked(checker, op));
  });
}

}  // namespace weft::cuda
