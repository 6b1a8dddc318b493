#include "weft/engine/overlap/driver.h"

#include <algorithm>

#include "weft/kernels/core/check.h"

namespace weft {

// One run's walk.
class Driver::Pass {
 public:
  Pass(Driver& driver, const Plan& plan, const Input& input, const Probe& probe)
      : driver_(driver), plan_(plan), input_(input), probe_(probe) {}

  void run_stage(int s, int c, Range chunk) {
    const Pipeline::Link& link = driver_.pipeline_.links[s];
    const bool cut = plan_.tactic.schedule != Schedule::kOff;
    const bool interleaved = plan_.tactic.schedule == Schedule::kInterleave;
    // Nothing is in flight beside the very first chunk, or beside a body unless chunks interleave.
    const bool beside_collective = interleaved && s + c > 0;

    const Context body = context(c, beside_collective);
    if (s > 0) driver_.inputs_ready_[c].hold(body.stream);
    if (c > 0 && link.stage->reads_earlier_rows()) driver_.body_done_.hold(body.stream);
    body.arena.reset();
    const std::vector<Rows> inputs = inputs_of(s, chunk);
    Tail tail;
    traced({Activity::Kind::kBody, s, c, streams_.lane_of(c)}, body.stream,
           [&] { tail = link.stage->run({input_.batches[c], inputs}, body); });
    driver_.body_done_.set(body.stream, plan_.tactic.compute_streams > 1);

    const bool late_tail = beside_collective && link.stage->has_long_body();
    const auto run_tail = [&](Range piece, int index, Stream& stream) {
      Context ctx = context(index, beside_collective || index > c);
      if (late_tail && plan_.tactic.tail_sms > 0) ctx.gemm.sm_budget = plan_.tactic.tail_sms;
      driver_.body_done_.hold(stream);
      traced({Activity::Kind::kTail, s, index, streams_.lane_of(index)}, stream, [&] {
        tail({piece.begin - chunk.begin, piece.end - chunk.begin}, seam_.partial(piece), ctx);
      });
    };
    const auto close_seam = [&](Range piece, int index, Stream& stream) {
      traced({Activity::Kind::kSeam, s, index, cut ? Activity::kCollectiveStream : 0}, stream,
             [&] { seam_.close(link.seam, piece, stream); });
    };
    streams_.pipe(plan_.pieces(chunk), c, run_tail, close_seam);
    driver_.inputs_ready_[c].set(streams_.collective(), cut);
  }

 private:
  Context context(int index, bool beside_collective) {
    return {streams_.compute(index), driver_.arenas_[streams_.lane_of(index)],
            streams_.gemm(beside_collective)};
  }

  std::vector<Rows> inputs_of(int s, Range chunk) const {
    if (s > 0) return seam_.outputs(driver_.pipeline_.links[s - 1].seam, chunk);
    std::vector<Rows> inputs(input_.rows.begin(), input_.rows.end());
    for (Rows& rows : inputs) rows = rows.slice(chunk);
    return inputs;
  }

  void traced(const Activity& activity, Stream& stream, const auto& enqueue) const {
    if (probe_.timeline) probe_.timeline->begin(activity, stream);
    enqueue();
    if (probe_.timeline) probe_.timeline->end(stream);
  }

  Driver& driver_;
  const Plan& plan_;
  const Input& input_;
  const Probe& probe_;
  Seam& seam_ = driver_.seam_;
  Streams& streams_ = driver_.streams_;
};

Driver::Driver(const Group& group, const Pipeline& pipeline, int max_rows, int compute_streams)
    : pipeline_(pipeline),
      ranks_(group.communicator.size()),
      max_rows_(max_rows),
      seam_(group, pipeline, max_rows),
      body_done_(group.device),
      streams_(group.device, compute_streams) {
  std::size_t scratch_bytes = 0;
  for (const Pipeline::Link& link : pipeline.links) {
    scratch_bytes = std::max(scratch_bytes, link.stage->scratch_bytes(max_rows));
  }
  for (int i = 0; i < compute_streams; ++i) arenas_.emplace_back(group.device, scratch_bytes);
  for (int i = 0; i < kMaxChunks; ++i) inputs_ready_.emplace_back(group.device);
}

std::vector<Rows> Driver::run(const Plan& plan, const Input& input, Stream& stream,
                              const Probe& probe) {
  const std::vector<Range> chunks = plan.chunks();
  const Checker checker("driver");
  checker.within("the number of rows", plan.rows(), 0, max_rows_);
  checker.that(chunks.size() <= inputs_ready_.size(), "the plan has too many chunks");
  checker.that(std::ranges::equal(chunks, input.batches, {}, &Range::size, &Batch::rows),
               "the batches are not the plan's chunks");
  const int links = static_cast<int>(pipeline_.links.size());
  const int stages = probe.stages > 0 ? std::min(probe.stages, links) : links;

  seam_.begin(plan.tactic.reduce, probe.collectives, input.residual, stream);
  Pass pass(*this, plan, input, probe);
  streams_.run(stream, plan.tactic, [&] {
    for (int s = 0; s < stages; ++s) {
      for (int c = 0; c < std::ssize(chunks); ++c) pass.run_stage(s, c, chunks[c]);
    }
  });
  return seam_.outputs(pipeline_.links[stages - 1].seam, {0, plan.rows()});
}

}  // namespace weft
