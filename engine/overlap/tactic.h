// The ways to run a step or a collective matmul, and which of them a group may choose from.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "weft/engine/overlap/options.h"
#include "weft/kernels/core/gemm_engine.h"

namespace weft {

// All ranks must use the same one. Nothing else that differs between them affects a cut.
struct Tactic {
  Schedule schedule = Schedule::kOff;
  int chunks = 1;
  Reduce reduce = Reduce::kNccl;
  GemmEngine gemm = GemmEngine::kAuto;
  // The most SMs that a GEMM or attention takes beside a collective. 0 is all.
  int gemm_sms = 0;
  // The first chunk's share of the rows. 0 gives all chunks the same work.
  double first_share = 0;
  int compute_streams = 1;
  // If not 0, takes the place of gemm_sms for an interleaved tail that follows a long body. On a
  // fast link the collective is over by then, and its SMs would idle.
  int tail_sms = 0;

  bool operator==(const Tactic&) const = default;
};

// "interleave in 2 chunks, scatter, GEMM on 116 SMs". It leaves out what only the options decide.
std::string describe(const Tactic& tactic);

// Each table is by the fewest tokens that a tactic is for, and its first key is 1.
struct Tactics {
  using Table = std::map<int, Tactic>;

  Table eager{{1, {}}};
  // For steps that replay a graph, where launches cost nothing. If empty, `eager` serves them.
  Table graph{};

  const Tactic& of(int tokens, bool in_graph) const;
  bool operator==(const Tactics&) const = default;
};

// What all ranks of a group have.
struct Hardware {
  int ranks = 1;
  int sm_count = 0;     // The least of any rank; 0 on the CPU.
  int peer_tokens = 0;  // The most at which the peer seam may gain; 0 without peer access.
};

// What the options allow for a step of this size. The first is the plainest, and the baseline; the
// others are those that the step has enough rows for.
std::vector<Tactic> candidates(const OverlapOptions& options, int tokens, Hardware hardware);

// The same tactic with each GEMM by name. The CPU has only one.
std::vector<Tactic> gemm_variants(const Tactic& tactic, Hardware hardware);

// The slowest rank's seconds for one run, from so many in a row. Infinity gives the tactic up.
using Stopwatch = std::function<double(const Tactic& tactic, int repeats)>;

}  // namespace weft
