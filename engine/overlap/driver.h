// The one forward pass: walks stages and chunks under any schedule.
#pragma once

#include <span>
#include <vector>

#include "weft/engine/overlap/plan.h"
#include "weft/engine/overlap/seam.h"
#include "weft/engine/overlap/streams.h"
#include "weft/engine/overlap/timeline.h"
#include "weft/engine/stage/stage.h"

namespace weft {

class Driver {
 public:
  // The pipeline must outlive the driver, and the driver all work that it has enqueued.
  Driver(const Group& group, const Pipeline& pipeline, int max_rows, int compute_streams);

  // See Workload::row_costs.
  Plan plan(int rows, const Tactic& tactic, std::span<const float> row_costs = {}) const {
    return plan_cuts({rows, ranks_, row_costs}, tactic);
  }

  struct Input {
    std::span<const Batch> batches;  // One for each of the plan's chunks.
    std::span<const Rows> rows{};    // What the first stage reads, if anything.
    Matrix residual{};               // Contiguous; needed unless the first seam starts one.
  };

  // How a measurement departs from a step; see Trial.
  struct Probe {
    int stages = 0;
    bool collectives = true;
    Timeline* timeline = nullptr;
  };

  // Returns the last seam's outputs, for all rows. They last until the next run.
  std::vector<Rows> run(const Plan& plan, const Input& input, Stream& stream, const Probe& probe);
  std::vector<Rows> run(const Plan& plan, const Input& input, Stream& stream) {
    return run(plan, input, stream, Probe());
  }

 private:
  class Pass;

  const Pipeline& pipeline_;
  int ranks_;
  int max_rows_;
  Seam seam_;
  // By compute stream, which finishes one chunk's stage before it begins another's.
  std::vector<Arena> arenas_;
  std::vector<Marker> inputs_ready_;  // By chunk.
  Marker body_done_;
  Streams streams_;
};

}  // namespace weft
