#include <algorithm>

#include "weft/kernels/cuda/add_norm.cuh"
#include "weft/kernels/cuda/packet_sum.cuh"
#include "weft/kernels/cuda/peer.h"
#include "weft/kernels/cuda/peer_barrier.cuh"

namespace weft::cuda {
namespace {

constexpr Checker kChecker("peer all-reduce");

// A thread of a block this small has the registers to load from all ranks at once, so that a row
// costs one trip over the link.
constexpr int kRoomyThreads = 512;
constexpr int ranks_at_once(int max_threads) {
  return max_threads <= kRoomyThreads ? kMaxPeers : 2;
}

// Which packets a thread handles. That is the same on all ranks and in all steps, so a block only
// ever depends on its counterparts. It is also the thread's share of the row in RowShare.
struct Tiling {
  int rows;
  int row_packets;
  int packets;  // In all: the last row may be short.

  __device__ static int team() { return RowTeam::row() * gridDim.y + blockIdx.y; }
  __device__ static int teams() { return RowTeam::rows() * gridDim.y; }

  // Calls f(i, column, place in a dense area) for each of this thread's packets of the row.
  template <typename F>
  __device__ void each(int row, F f) const {
#pragma unroll
    for (int i = 0; i < kNormPackets; ++i) {
      const int column = i * RowTeam::threads() + RowTeam::thread();
      const int place = row * row_packets + column;
      if (column < row_packets && place < packets) f(i, column, place);
    }
  }
};

// What all ranks read, in packets from the start of their memory.
struct Source {
  std::int64_t offset;
  std::int64_t stride;
};

template <typename Element, int kRanksAtOnce>
__device__ void sum_row(const PeerExchange& exchange, const Tiling& tiling, const Source& source,
                        int row) {
  PacketSum<Element> sums[kNormPackets];
#pragma unroll 1
  for (int first = 0; first < exchange.size; first += kRanksAtOnce) {
    Packet terms[kRanksAtOnce][kNormPackets] = {};
#pragma unroll
    for (int r = 0; r < kRanksAtOnce; ++r) {
      const Packet* const from = reinterpret_cast<const Packet*>(exchange.memory[first + r]) +
                                 source.offset + row * source.stride;
      tiling.each(row, [&](int i, int column, int /*place*/) {
        if (first + r < exchange.size) terms[r][i] = from[column];
      });
    }
#pragma unroll
    for (int r = 0; r < kRanksAtOnce; ++r) {
      if (first + r >= exchange.size) break;
#pragma unroll
      for (int i = 0; i < kNormPackets; ++i) sums[i].add(terms[r][i]);
    }
  }

  const std::ptrdiff_t area = exchange.sums - exchange.memory[exchange.rank];
  const Range takers =
      exchange.two_shots ? Range{0, exchange.size} : Range{exchange.rank, exchange.rank + 1};
  tiling.each(row, [&](int i, int /*column*/, int place) {
    const Packet sum = sums[i].rounded();
#pragma unroll 1
    for (int rank = takers.begin; rank < takers.end; ++rank) {
      reinterpret_cast<Packet*>(exchange.memory[rank] + area)[place] = sum;
    }
  });
}

struct Job {
  PeerExchange exchange;
  Tiling tiling;
  Source source;
  bool overwrites_input;
};

// load(row, column, place) gives a packet of the input, and finish(row) uses a row of the sums. A
// failed group skips only the exchange, since the blocks of a cluster must all finish their rows.
template <typename Element, int kRanksAtOnce, typename Load, typename Finish>
__device__ void run_job(const Job& job, Load load, Finish finish) {
  const PeerExchange& exchange = job.exchange;
  const Tiling& tiling = job.tiling;
  await_previous_kernel();
  PeerBarrier barrier(exchange);

  for (int row = tiling.team(); exchange.staged && row < tiling.rows; row += tiling.teams()) {
    Packet packets[kNormPackets] = {};
    tiling.each(row, [&](int i, int column, int place) { packets[i] = load(row, column, place); });
    tiling.each(row, [&](int i, int /*column*/, int place) {
      reinterpret_cast<Packet*>(exchange.staging)[place] = packets[i];
    });
  }
  barrier.arrive_with_writes();
  const bool met = barrier.wait();
  // Not before every rank's blocks are running: a rank that shares the card may need those SMs.
  admit_next_kernel();

  // In two shots the ranks take turns by warp, so that even one row is shared out.
  int turn = tiling.team() + RowTeam::thread() / kWarpSize;
  for (int row = tiling.team(); met && row < tiling.rows; row += tiling.teams(), ++turn) {
    if (exchange.two_shots && turn % exchange.size != exchange.rank) continue;
    sum_row<Element, kRanksAtOnce>(exchange, tiling, job.source, row);
  }
  exchange.two_shots ? barrier.arrive_with_writes() : barrier.arrive();

  const bool waits_first = exchange.two_shots || job.overwrites_input;
  if (waits_first) barrier.wait();
  for (int row = tiling.team(); row < tiling.rows; row += tiling.teams()) finish(row);
  if (!waits_first) barrier.wait();
}

template <typename Element>
__global__ __launch_bounds__(kRoomyThreads, 1) void peer_sum(const __grid_constant__ Job job,
                                                             Line<Element> in, Line<Element> out) {
  run_job<Element, kMaxPeers>(
      job, [&](int /*row*/, int /*column*/, int place) { return in.load(place); },
      [&](int row) {
        job.tiling.each(row, [&](int /*i*/, int /*column*/, int place) {
          out.store(place, reinterpret_cast<const Packet*>(job.exchange.sums)[place]);
        });
      });
}

// op.branch is the sums area.
template <typename Half, int kMaxThreads, Forms kForms>
__global__ __launch_bounds__(kMaxThreads,
                             1) void peer_add_norm(const __grid_constant__ Job job,
                                                   const __grid_constant__ Matrix in,
                                                   const __grid_constant__ AddNorm op) {
  RowShare<Half, kNormPackets, kForms> share(in.cols);
  if (Tiling::team() == 0) prefetch_constants(share, op);
  run_job<Half, ranks_at_once(kMaxThreads)>(
      job, [&](int row, int column, int /*place*/) { return row_of<Half>(in, row)[column]; },
      [&](int row) { add_norm_row(share, op, row, share.load(op.outputs[0].norm.weight, 0)); });
}

Job job_of(const PeerExchange& exchange, const Tiling& tiling, const Matrix& in,
           std::int64_t stride_packets, bool in_place) {
  const std::byte* const first = exchange.staged ? exchange.staging : in.row(0);
  const Source source{(first - exchange.memory[exchange.rank]) / std::int64_t{sizeof(Packet)},
                      exchange.staged ? tiling.row_packets : stride_packets};
  return {exchange, tiling, source, in_place && !exchange.staged};
}

template <typename... Args>
void launch_job(void (*kernel)(Job, Args...), const RowLayout& layout, const PeerLaunch& launch,
                const Job& job, const Args&... args) {
  const int max_blocks = std::min(launch.max_blocks, kMaxPeerBlocks);
  kChecker.within("the number of SMs that one row takes", layout.blocks, 1, max_blocks);
  // A lone block would strand the other SM of a GEMM's cluster.
  const bool hopper = launch.limits.is_hopper();
  const int teams_per_cluster =
      hopper && launch.beside_compute && layout.blocks == 1 && max_blocks > 1 ? 2 : 1;
  const int clusters = std::min(ceil_div(job.tiling.rows, teams_per_cluster),
                                max_blocks / (layout.blocks * teams_per_cluster));

  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = !launch.beside_compute;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(layout.blocks),
                                  static_cast<unsigned>(teams_per_cluster), 1};
  const unsigned used = layout.blocks * teams_per_cluster > 1 ? 2 : 1;
  const cudaLaunchConfig_t config{dim3(clusters * layout.blocks, teams_per_cluster),
                                  dim3(layout.threads),
                                  0,
                                  launch.stream,
                                  attributes,
                                  hopper ? used : 0};
  ensure(cudaLaunchKernelEx(&config, kernel, job, args...), "launching the peer all-reduce");
}

template <typename Element>
void launch_sum(const Matrix& in, const Matrix& out, PeerExchange exchange,
                const PeerLaunch& launch) {
  constexpr int kRowPackets = kRoomyThreads * kNormPackets;
  const Line<Element> from{static_cast<Element*>(in.data), in.cols};
  const Line<Element> to{static_cast<Element*>(out.data), out.cols};
  exchange.staged |= !from.aligned();
  const int packets = ceil_div(in.cols, Line<Element>::kElements);
  const Tiling tiling{ceil_div(packets, kRowPackets), kRowPackets, packets};
  launch_job(peer_sum<Element>, {.threads = kRoomyThreads}, launch,
             job_of(exchange, tiling, in, kRowPackets, in.data == out.data), from, to);
}

template <typename... Kernels>
void load(Kernels... kernels) {
  cudaFuncAttributes unused{};
  (ensure(cudaFuncGetAttributes(&unused, kernels), "loading the peer all-reduce"), ...);
}

template <typename Half>
void load_for() {
  using enum Forms;
  load(peer_sum<Half>, peer_add_norm<Half, kRoomyThreads, kCommon>,
       peer_add_norm<Half, kRoomyThreads, kAll>, peer_add_norm<Half, kMaxBlockThreads, kCommon>,
       peer_add_norm<Half, kMaxBlockThreads, kAll>);
}

}  // namespace

void load_peer_kernels() {
  load(peer_sum<float>);
  load_for<__half>();
  load_for<__nv_bfloat16>();
}

void reduce_among_peers(const Matrix& in, const Matrix& out, const PeerExchange& exchange,
                        const PeerLaunch& launch) {
  if (in.dtype == DType::kF32) return launch_sum<float>(in, out, exchange, launch);
  with_half_type(kChecker, in.dtype,
                 [&]<typename Half>(Half) { launch_sum<Half>(in, out, exchange, launch); });
}

void reduce_among_peers(const AddNorm& op, const PeerExchange& exchange, const PeerLaunch& launch) {
  const Matrix& in = op.branch;
  with_forms(kChecker, in.dtype, is_common(op), [&]<typename Half, Forms kForms>() {
    AddNorm on_sums = checked(kChecker, op);
    on_sums.branch = Matrix::dense(exchange.sums, in.dtype, in.rows, in.cols);
    bool in_place = op.residual.data == in.data;
    for (const auto& output : on_sums.outputs) in_place |= output.rows.values.data == in.data;

    const int row_packets = in.cols / kPacketSize;
    const Tiling tiling{in.rows, row_packets, in.rows * row_packets};
    const RowLayout layout = norm_layout(kChecker, in.cols, launch.limits);
    launch_job(layout.threads <= kRoomyThreads ? peer_add_norm<Half, kRoomyThreads, kForms>
                                               : peer_add_norm<Half, kMaxBlockThreads, kForms>,
               layout, launch, job_of(exchange, tiling, in, in.stride / kPacketSize, in_place), in,
               on_sums);
  });
}

}  // namespace weft::cuda
