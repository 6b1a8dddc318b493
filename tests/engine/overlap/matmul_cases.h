// Random cases for the collective matmuls.
#pragma once

#include <fmt/core.h>

#include "weft/engine/overlap/tactic.h"
#include "weft/tests/group/group_test.h"

namespace weft::test {

inline constexpr int kComputeStreams = 3;

// What the first cases of a test take in turn, so that none depends on luck.
inline constexpr std::array kRowCounts{0, 1, 2, 7, 17, 127, 128, 129, 255, 256, 257, 385};
inline constexpr std::array kFormats{DType::kBF16, DType::kI8, DType::kF16, DType::kF8};

struct Case {
  int rows = 0;
  int width = 0;
  DType format = DType::kBF16;  // Of the operands.
  DType dtype = DType::kBF16;   // Of the result.
  Tactic tactic{};
  bool bias = false;
  bool graph = false;

  // Cuts of a tactic without the scatter seam.
  int chunks(int ranks) const {
    const bool cut = ranks > 1 && tactic.schedule != Schedule::kOff;
    return cut ? std::clamp(rows, 1, tactic.chunks) : 1;
  }
};

inline void for_each_case(RankContext& on, std::initializer_list<Reduce> seams,
                          const std::function<void(const Case&)>& test) {
  // Ranks that share a card take milliseconds for each collective.
  const int count = std::ssize(kRowCounts) * (on.on_cuda && on.ranks == 2 ? 8
                                              : on.ranks <= 4             ? 4
                                                                          : 2);
  for (int i = 0; i < count; ++i) {
    Case c{.rows = kRowCounts[i % kRowCounts.size()],
           .width = on.one_of({16, 48, on.on_cuda ? 272 : 32}),
           .format = kFormats[(i + i / kRowCounts.size() + on.ranks) % kFormats.size()]};
    c.dtype = is_float(c.format) ? c.format : on.one_of({DType::kBF16, DType::kF16});
    c.tactic = {.schedule = on.one_of({Schedule::kOff, Schedule::kSplit, Schedule::kSplit,
                                       Schedule::kInterleave, Schedule::kInterleave}),
                .chunks = on.one_of({2, 2, 3, 4, kMaxChunks}),
                .reduce = on.one_of(seams),
                .gemm = on.one_of({GemmEngine::kAuto, GemmEngine::kOwn, GemmEngine::kBlas}),
                .gemm_sms = on.one_of({0, 4, 116}),
                .first_share = on.one_of({0.0, 0.0, 0.01, 0.3, 0.9}),
                .compute_streams = 1 + on.below(kComputeStreams)};
    c.bias = on.below(2) == 0;
    c.graph = on.below(4) == 0;
    SCOPED_TRACE(fmt::format("case {} on rank {}: {} x {} {}, {}", i, on.rank, c.rows, c.width,
                             name_of(c.format), describe(c.tactic)));
    on.reset();
    test(c);
  }
}

// Enqueues `work`, directly or through a graph.
inline void enqueue(RankContext& on, const Case& c, const std::function<void()>& work) {
  if (!c.graph) return work();
  const std::unique_ptr<Graph> graph = on.group.device.capture(on.stream, work);
  graph->replay();
  on.stream.synchronize();
}

}  // namespace weft::test
