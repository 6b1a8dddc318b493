// PackedGemm: the panel kernel, after a pass that reorders x if the weights have an order.
#include <algorithm>

#include "weft/kernels/core/check.h"
#include "weft/kernels/cuda/gemm/kernels.h"
#include "weft/kernels/cuda/gemm/panel/kernels.h"
#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {
namespace {

// Of rows that are in the weights' order.
void multiply(const PackedGemm& op, const Launcher& launcher) {
  const panel::Plan plan = panel::plan_for(op, launcher.limits());
  if (!plan.hopper) return panel::run_ampere_packed(op, plan, launcher);
#if WEFT_HAS_HOPPER_CODE
  if (bits_of(op.w.coding) == 4) return panel::run_hopper_nibbles(op, plan, launcher);
  panel::run_hopper_bytes(op, plan, launcher);
#endif
}

void gather_and_multiply(const PackedGemm& op, const Launcher& launcher) {
  const std::span<std::byte> room = launcher.scratch().subspan(panel::kSplitSumsBytes);
  const int depth = op.w.padded_depth();
  const int fitting = static_cast<int>(room.size() / size_of(op.w.dtype) / depth);
  const int unit = panel::kHopperNibbleTiles.back().rows;
  const int step = fitting < unit ? fitting : fitting / unit * unit;
  for (int first = 0; first < op.x.rows; first += step) {
    const Range rows{first, std::min(first + step, op.x.rows)};
    PackedGemm part = op;
    part.x = Matrix::dense(room.data(), op.w.dtype, rows.size(), depth);
    part.out = op.out.slice_rows(rows);
    run_gather_columns(op.x.slice_rows(rows), op.w, part.x, launcher);
    multiply(part, launcher);
  }
}

}  // namespace

void run(const PackedGemm& op, Launcher& launcher) {
  const Checker checker("PackedGemm");
  checker.that(op.w.dtype != DType::kF32, "CUDA computes in bfloat16 or float16 only");
  checker.aligned("x", op.x);
  if (op.out.bytes() == 0) return;
  if (op.w.order == nullptr || op.w.depth == 0) return multiply(op, launcher);
  gather_and_multiply(op, launcher);
}

}  // namespace weft::cuda
