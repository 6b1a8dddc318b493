// One rank's ways to reach the others.
#pragma once

#include <vector>

#include "weft/engine/backend/device.h"
#include "weft/engine/backend/peer_group.h"

namespace weft {

// All three must outlive what they are given to.
struct Group {
  Device& device;
  Communicator& communicator;
  PeerGroup* peers = nullptr;  // For Reduce::kPeer.
};

// What must travel for rows to arrive: their values, and any scales and zero points.
inline std::vector<Matrix> matrices_of(const Rows& rows) {
  if (!rows.quantized()) return {rows.values};
  const int count = rows.values.rows;
  std::vector parts{rows.values,
                    Matrix::dense(rows.scales, DType::kF32, count, rows.scales_per_row())};
  if (rows.scaling.has_zeros()) parts.push_back(Matrix::dense(rows.zeros, DType::kI32, count, 1));
  return parts;
}

// On all ranks at once: reduces known rows on each kind of stream, and throws if the sums are
// wrong. Over a broken link it never returns, so the caller must keep the time.
void verify_communicator(Device& device, Communicator& communicator);

}  // namespace weft
