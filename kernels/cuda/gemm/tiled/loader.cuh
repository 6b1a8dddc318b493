// The thread of the tiled kernel that has the copy engine fill the ring. It fetches the first
// weights while the kernels before it still run.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "weft/kernels/cuda/gemm/tiled/job.cuh"
#include "weft/kernels/cuda/launch.cuh"

namespace weft::cuda::tiled {

template <int kRows>
class Loader {
 public:
  __device__ Loader(const Job& job, const SharedMemory<kRows>& shared)
      : job_(job), shared_(shared) {}

  __device__ void run() const {
    const Plan& plan = job_.plan;
    const Piece first = plan.piece(job_.first_piece(), job_.rank());
    // Which expert's weights it needs is not known yet.
    int ahead = job_.op.by_expert.present() ? 0 : min(plan.stages, first.steps.size());
    cute::prefetch_tma_descriptor(&job_.x);
#pragma unroll 1
    for (int i = 0; i < ahead; ++i) fetch_weights(first, first.steps.begin + i, i);
    await_previous_kernel();

    Cursor cursor;
    job_.for_each_piece([&](const Piece& piece) {
#pragma unroll 1
      for (int step = piece.steps.begin; step < piece.steps.end; ++step) {
        if (step >= piece.steps.begin + ahead) {
          shared_.emptied(cursor.index).wait(cursor.lap ^ 1);
          fetch_weights(piece, step, cursor.index);
        }
        fetch_rows(piece, step, cursor.index);
        cursor.advance(plan.stages);
      }
      ahead = 0;
    });
    admit_next_kernel();

    // The other block's last signals must find this one still there.
#pragma unroll 1
    for (int i = 0; i < plan.stages; ++i, cursor.advance(plan.stages)) {
      shared_.emptied(cursor.index).wait(cursor.lap ^ 1);
    }
  }

 private:
  using Hint = cute::TMA::CacheHintSm90;
  static constexpr std::uint16_t kBothBlocks = 0b11;

  template <typename... Coordinates>
  __device__ void copy(const CUtensorMap& map, Sharing what, Hint hint, int stage, std::byte* to,
                       Coordinates... at) const {
    const auto policy = static_cast<std::uint64_t>(hint);
    std::uint64_t* barrier = word_of(shared_.filled(stage));
    if (job_.plan.sharing == what) {
      cute::SM90_TMA_LOAD_MULTICAST::copy(&map, barrier, kBothBlocks, policy, to, at...);
    } else {
      cute::SM90_TMA_LOAD::copy(&map, barrier, policy, to, at...);
    }
  }

  __device__ void fetch_weights(const Piece& piece, int step, int stage) const {
    shared_.filled(stage).arrive_and_expect_tx(Tile{kRows}.stage_bytes());
    const Hint hint = job_.plan.reads_weights_once ? Hint::EVICT_FIRST : Hint::EVICT_NORMAL;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (job_.plan.sharing == Sharing::kWeights && group != job_.rank()) continue;
      const int row = piece.col_tile * kCols + group * kGroupCols;
      std::byte* to = shared_.w(stage, group);
      if (job_.gated) {
        copy(job_.w, Sharing::kWeights, hint, stage, to, step * kLineBytes, 0, 0, row / 16,
             piece.expert);
      } else {
        copy(job_.w, Sharing::kWeights, hint, stage, to, step * kLineBytes,
             piece.expert * job_.op.out.cols + row);
      }
    }
  }

  __device__ void fetch_rows(const Piece& piece, int step, int stage) const {
    const int skipped = job_.plan.sharing == Sharing::kRows ? job_.rank() * kRows / 2 : 0;
    copy(job_.x, Sharing::kRows, Hint::EVICT_NORMAL, stage, shared_.x(stage) + skipped * kLineBytes,
         step * kLineBytes, piece.row_tile * kRows + skipped);
  }

  const Job& job_;
  SharedMemory<kRows> shared_;
};

}  // namespace weft::cuda::tiled
