// The one forward pass: walks stages and chunks under any schedule.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "weft/engine/overlap/plan.h"
#include "weft/engine/overlap/seam.h"
#include "weft/engine/overlap/timeline.h"
#include "weft/engine/stage/stage.h"

namespace weft {

class Driver {
 public:
  // The pipeline must outlive the driver.
  Driver(Device& device, Communicator& group, const Pipeline& pipeline, int max_rows,
         const OverlapOptions& options);

  // To the caller, run() is work on this stream alone: the others fork from it and join it again.
  Stream& stream() { return *lanes_.front().stream; }

  Plan plan(int rows, const Tactic& tactic) const {
    return plan_step(rows, tactic, ranks_, split_ratio_);
  }

  // How a measurement departs from a step; see Trial.
  struct Probe {
    int stages = 0;
    bool collectives = true;
    Timeline* timeline = nullptr;
  };

  // Takes one batch for each of plan.chunks(). Returns the last seam's outputs, for all rows.
  std::vector<Rows> run(const Plan& plan, std::span<const Batch> batches, const Probe& probe);
  std::vector<Rows> run(const Plan& plan, std::span<const Batch> batches) {
    return run(plan, batches, Probe());
  }

 private:
  // An event that costs nothing when the stream that waits is the one that set it. An uncut step
  // so has no events between its kernels, and each can start under the end of the one before.
  class Marker {
   public:
    explicit Marker(Device& device) : event_(device.make_event()) {}
    // `shared` says whether another stream may wait.
    void set(Stream& stream, bool shared);
    void hold(Stream& stream) const;

   private:
    std::unique_ptr<Event> event_;
    const Stream* origin_ = nullptr;
  };

  // A stream finishes one chunk's stage before it begins another's, so they share its arena.
  struct Lane {
    Arena arena;
    std::unique_ptr<Stream> stream;
  };

  Context lane(std::size_t index, bool spare_sms);

  const Pipeline& pipeline_;
  int ranks_;
  double split_ratio_;
  int sm_budget_;
  int max_rows_;
  Seam seam_;
  std::vector<Marker> inputs_ready_;  // By chunk.
  Marker body_done_;
  Marker tail_done_;
  std::vector<Lane> lanes_;
  std::unique_ptr<Stream> collective_;
};

}  // namespace weft
