#include "weft/kernels/cuda/ops.h"
#include "weft/kernels/cuda/packet_grid.cuh"

namespace weft::cuda {
namespace {

constexpr int kThreads = 256;

template <typename Half>
__device__ Floats look_up(const TableShard& table, int index, int packet) {
  if (!table.holds(index)) return {};
  return widen<Half>(row_of<Half>(table.rows, index - table.first)[packet]);
}

template <typename Half>
__global__ void embed(const Embed op, int packets) {
  admit_next_kernel();
  await_previous_kernel();
  const int row = blockIdx.x;
  const int packet = own_packet();
  if (packet >= packets) return;
  row_of<Half>(op.out, row)[packet] =
      narrow<Half>(look_up<Half>(op.token_table, op.token_at(row), packet) +
                   look_up<Half>(op.position_table, op.position_at(row), packet));
}

__global__ void gather_rows(const GatherRows op, int packets) {
  admit_next_kernel();
  await_previous_kernel();
  const int packet = own_packet();
  if (packet >= packets) return;
  packet_at(op.out, blockIdx.x, packet) = packet_at(op.x, op.indices[blockIdx.x], packet);
}

}  // namespace

void run(const Embed& op, Launcher& launcher) {
  if (op.out.bytes() == 0) return;
  const Checker checker("Embed");
  with_half_type(checker, op.out.dtype, [&]<typename Half>(Half) {
    checker.aligned("token_table", op.token_table.rows);
    checker.aligned("position_table", op.position_table.rows);
    checker.aligned("out", op.out);
    launch("launching Embed", embed<Half>, packet_grid(op.out, kThreads), launcher, op,
           packets_per_row(op.out));
  });
}

void run(const GatherRows& op, Launcher& launcher) {
  if (op.out.bytes() == 0) return;
  const Checker checker("GatherRows");
  checker.aligned("x", op.x);
  checker.aligned("out", op.out);
  launch("launching GatherRows", gather_rows, packet_grid(op.out, kThreads), launcher, op,
         packets_per_row(op.out));
}

}  // namespace weft::cuda
