// What the user may choose about hiding reductions.
#pragma once

#include <optional>

#include "weft/engine/step/step.h"

namespace weft {

struct OverlapOptions {
  std::optional<Schedule> schedule{};  // Empty is `auto`.
  int chunks = 2;                      // 2 to kMaxChunks.
  double split_ratio = 0;              // The first chunk's share of the rows; 0 is an even cut.
  // Smaller steps run uncut. Empty is every step for a named schedule, and long ones for `auto`.
  std::optional<int> min_tokens{};
  int compute_streams = 1;  // 1 to kMaxChunks.
  int comm_sms = 16;        // SMs that a collective may take and that a GEMM beside it leaves free.
};

inline constexpr int kMaxChunks = 8;
inline constexpr int kMaxCommSms = 64;  // NCCL has no more channels.

}  // namespace weft
