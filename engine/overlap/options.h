// What the user may choose about hiding reductions.
#pragma once

#include <optional>

#include "weft/engine/step/execution.h"

namespace weft {

struct OverlapOptions {
  std::optional<Schedule> schedule{};  // Empty is `auto`.
  std::optional<Reduce> reduce{};      // Likewise.
  int chunks = 2;                      // 2 to kMaxChunks.
  double split_ratio = 0;              // See Tactic::first_share.
  int min_tokens = 1;                  // Smaller steps run uncut.
  int compute_streams = 1;             // 1 to kMaxChunks.
  int comm_sms = 16;  // SMs that a collective may take and that a GEMM beside it may leave free.

  bool wants_peers(int ranks) const { return reduce ? reduce == Reduce::kPeer : ranks > 1; }
};

inline constexpr int kMaxChunks = 8;
inline constexpr int kMaxCommSms = 64;  // NCCL has no more channels.

// Throws std::invalid_argument, naming the flag.
void check(const OverlapOptions& options);

}  // namespace weft
