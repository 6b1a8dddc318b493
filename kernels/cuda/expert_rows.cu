// Moving rows to their experts and back.
#include "weft/kernels/cuda/ops.h"
#include "weft/kernels/cuda/packet_grid.cuh"

namespace weft::cuda {
namespace {

constexpr int kThreads = 128;
// So many routes of a token have their loads in flight at once.
constexpr int kBatch = 8;

__device__ void load_places(const Routes& routes, int first, int (&places)[kBatch]) {
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    const bool exists = first + i < routes.per_token;
    places[i] = exists ? routes.places[blockIdx.x * routes.per_token + first + i] : -1;
  }
}

__global__ void dispatch_rows(const DispatchRows op, int packets, int scales) {
  admit_next_kernel();
  await_previous_kernel();
  const int token = blockIdx.x;
  const int own = own_packet();
  const Packet packet = own < packets ? packet_at(op.x.values, token, own) : Packet{};
  const float scale = own < scales ? op.x.scales[std::int64_t{token} * scales + own] : 0;
  const bool copies_zero = own == 0 && op.x.zeros != nullptr;
  const int zero = copies_zero ? op.x.zeros[token] : 0;
  for (int first = 0; first < op.routes.per_token; first += kBatch) {
    int places[kBatch];
    load_places(op.routes, first, places);
#pragma unroll
    for (const int place : places) {
      if (place < 0) continue;
      if (own < packets) packet_at(op.out.values, place, own) = packet;
      if (own < scales) op.out.scales[std::int64_t{place} * scales + own] = scale;
      if (copies_zero) op.out.zeros[place] = zero;
    }
  }
}

template <typename Half>
__global__ void combine_rows(const CombineRows op, int packets) {
  admit_next_kernel();
  await_previous_kernel();
  const int token = blockIdx.x;
  const int own = own_packet();
  if (own >= packets) return;
  Floats sum{};
  for (int first = 0; first < op.routes.per_token; first += kBatch) {
    int places[kBatch];
    load_places(op.routes, first, places);
    Packet parts[kBatch];
    float weights[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      parts[i] = places[i] >= 0 ? row_of<Half>(op.x, places[i])[own] : Packet{};
      weights[i] = places[i] >= 0 ? op.routes.weights[token * op.routes.per_token + first + i] : 0;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) sum = sum + widen<Half>(parts[i]) * weights[i];
  }
  row_of<Half>(op.out, token)[own] = narrow<Half>(sum);
}

}  // namespace

void run(const DispatchRows& op, Launcher& launcher) {
  const Matrix& x = op.x.values;
  const Checker checker("DispatchRows");
  checker.aligned("x", x);
  checker.aligned("out", op.out.values);
  if (x.rows == 0) return;
  launch("launching DispatchRows", dispatch_rows, packet_grid(x, kThreads), launcher, op,
         packets_per_row(x), op.x.quantized() ? op.x.scales_per_row() : 0);
}

void run(const CombineRows& op, Launcher& launcher) {
  if (op.out.bytes() == 0) return;
  const Checker checker("CombineRows");
  with_half_type(checker, op.out.dtype, [&]<typename Half>(Half) {
    checker.aligned("x", op.x);
    checker.aligned("out", op.out);
    launch("launching CombineRows", combine_rows<Half>, packet_grid(op.out, kThreads), launcher, op,
           packets_per_row(op.out));
  });
}

}  // namespace weft::cuda
