// What the user may choose about hiding reductions, and what is chosen in the end.
#pragma once

#include <map>
#include <optional>

#include "weft/engine/step/step.h"

namespace weft {

struct OverlapOptions {
  std::optional<Schedule> schedule{};  // Empty is `auto`.
  std::optional<Reduce> reduce{};      // Likewise.
  int chunks = 2;                      // 2 to kMaxChunks.
  double split_ratio = 0;              // The first chunk's share of the rows; 0 is an even cut.
  int min_tokens = 1;                  // Smaller steps run uncut.
  int compute_streams = 1;             // 1 to kMaxChunks.
  int comm_sms = 16;  // SMs that a collective may take and that a GEMM beside it may leave free.
};

inline constexpr int kMaxChunks = 8;
inline constexpr int kMaxCommSms = 64;  // NCCL has no more channels.

// One way to run a step.
struct Tactic {
  Schedule schedule = Schedule::kOff;
  int chunks = 1;
  Reduce reduce = Reduce::kNccl;
  bool spare_sms = false;  // Whether a GEMM beside a collective leaves it comm_sms free.

  bool operator==(const Tactic&) const = default;
};

// By the fewest tokens that each is for. The first key is 1.
using Tactics = std::map<int, Tactic>;

}  // namespace weft
