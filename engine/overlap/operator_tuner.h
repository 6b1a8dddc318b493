// The tuner for programs that have no front-end: every rank runs it, and all get the same answer.
#pragma once

#include <cstdint>
#include <functional>

#include "weft/engine/overlap/group.h"
#include "weft/engine/overlap/tactic.h"

namespace weft {

enum class Operator : std::uint8_t { kAllReduce, kAllGather, kReduceScatter, kProjectionMlp };

struct OperatorTuning {
  Operator op = Operator::kAllReduce;
  int rows = 0;               // Of all ranks together.
  std::size_t row_bytes = 0;  // Of the rows that are summed.
  OverlapOptions options{};   // What they name is kept.
};

// Times what `run` enqueues on `stream`, by this rank's clock.
Stopwatch timed(Stream& stream, std::function<void(const Tactic&)> run);

// On all ranks at once. The ranks share each time and take the slowest, so they choose alike
// whatever their own stopwatches say. It waits for the stream.
Tactic tune_operator(const Group& group, Stream& stream, const OperatorTuning& tuning,
                     const Stopwatch& own_seconds);

}  // namespace weft
