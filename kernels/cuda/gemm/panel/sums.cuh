// A warp's sums, and adding products to them with mma.sync.
#pragma once

#include "weft/kernels/cuda/gemm/panel/tile.h"
#include "weft/kernels/cuda/mma.cuh"
#include "weft/kernels/cuda/ptx.cuh"

namespace weft::cuda::panel {

// A lane's part of a few consecutive slices of each of the warp's panels.
template <int kPanels>
struct Batch {
  static constexpr int kSlices = kLineSlices / kPanels;
  uint4 fragments[kSlices][kPanels];
};

// Where the 16-byte pieces of lines lie, counted from a multiple of kSwizzleBytes. The same piece
// of eight lines covers all banks.
__device__ inline int swizzled(int line, int piece) {
  return line * kLineBytes + (piece ^ (line & 7)) * kChunkBytes;
}

// Consecutive lines of such an area.
struct Lines {
  std::uint32_t area;
  int first;

  // ldmatrix, with each lane's line and piece. `skipped` is a multiple of 8.
  __device__ uint4 load(int skipped, int line, int piece) const {
    const auto [pairs] = load_fragment(area + swizzled(first + line, piece) + skipped * kLineBytes);
    return {pairs[0], pairs[1], pairs[2], pairs[3]};
  }
};

template <typename Element, int kRows, int kPanels, bool kWgmma>
struct Sums {
  static_assert(!kWgmma, "include wgmma_sums.cuh");

  // For each panel, the four of mma() for every 8 rows.
  SumOf<Element> values[kPanels][kRows / 2] = {};

  // If `afresh`, in place of what it held.
  __device__ void add(const Batch<kPanels>& w, Lines x, int first_slice, bool afresh = false) {
    if (afresh) *this = {};
#pragma unroll
    for (int slice = 0; slice < w.kSlices; slice += 2) {
#pragma unroll
      for (int row = 0; row < kRows; row += kMmaRows) {
        const uint4 pieces =
            x.load(row, lane_index() % 8, 2 * (first_slice + slice) + lane_index() / 8);
#pragma unroll
        for (int p = 0; p < kPanels; ++p) {
          mma<Element>(values[p] + row / 2, w.fragments[slice][p], {pieces.x, pieces.y});
          mma<Element>(values[p] + row / 2, w.fragments[slice + 1][p], {pieces.z, pieces.w});
        }
      }
    }
  }

  // Waits for all but the last kPending calls of add().
  template <int kPending>
  __device__ void settle() {}
};

}  // namespace weft::cuda::panel
