#include "weft/kernels/cuda/add_norm.cuh"
#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {
namespace {

template <typename Input, typename Half, int kPackets>
__global__ __launch_bounds__(kMaxBlockThreads) void add_norm(const __grid_constant__ AddNorm op) {
  admit_next_kernel();
  RowShare<Half, kPackets> share(op.branch.cols);
  const int row = RowTeam::row();

  // Every model has this weight. The registers do not hold the rarer constants as well.
  const auto weight = share.load(op.outputs[0].norm.weight, 0);
  if (row == 0) prefetch_constants(share, op);
  await_previous_kernel();
  add_norm_row<Input>(share, op, row, weight);
}

}  // namespace

void run(const AddNorm& op, Launcher& launcher) {
  if (op.branch.rows == 0) return;
  const Checker checker("AddNorm");
  const DType dtype = op.residual.dtype;
  with_input_types(checker, op.branch, dtype, [&]<typename Input, typename Half>(Input, Half) {
    launch("launching AddNorm", add_norm<Input, Half, kNormPackets>,
           grid_of(norm_layout(checker, op.branch.cols, launcher.limits()), op.branch.rows),
           launcher, checked(checker, op));
  });
}

}  // namespace weft::cuda
