// For kernels that move rows: a block along x for each row, and a thread for each of its packets.
#pragma once

#include <algorithm>

#include "weft/kernels/cuda/packet.cuh"

namespace weft::cuda {

inline int packets_per_row(const Matrix& matrix) {
  return static_cast<int>(matrix.row_bytes() / sizeof(Packet));
}

// Rows without columns get a block too, since they may have scales.
inline Grid packet_grid(const Matrix& matrix, int threads) {
  return {.blocks = dim3(matrix.rows, std::max(ceil_div(packets_per_row(matrix), threads), 1)),
          .threads = dim3(threads)};
}

// May lie past the row's end.
__device__ inline int own_packet() {
  return blockIdx.y * blockDim.x + threadIdx.x;
}

// Whatever the dtype.
__device__ inline Packet& packet_at(const Matrix& matrix, int row, int packet) {
  return static_cast<Packet*>(
      matrix.data)[row * (matrix.stride * size_of(matrix.dtype) / sizeof(Packet)) + packet];
}

}  // namespace weft::cuda
