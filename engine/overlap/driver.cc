#include "weft/engine/overlap/driver.h"

#include <algorithm>

#include "weft/kernels/core/check.h"

namespace weft {

void Driver::Marker::set(Stream& stream, bool shared) {
  origin_ = &stream;
  if (shared) stream.record(*event_);
}

void Driver::Marker::hold(Stream& stream) const {
  if (&stream != origin_) stream.wait(*event_);
}

Driver::Driver(Device& device, Communicator& group, const Pipeline& pipeline, int max_rows,
               const OverlapOptions& options)
    : pipeline_(pipeline),
      ranks_(group.size()),
      split_ratio_(options.split_ratio),
      sm_budget_(ranks_ > 1 ? std::max(device.info().sm_count - options.comm_sms, 0) : 0),
      max_rows_(max_rows),
      seam_(device, group, pipeline, max_rows),
      body_done_(device),
      tail_done_(device),
      collective_(device.make_stream(StreamRole::kCollective)) {
  check(options);
  std::size_t scratch_bytes = 0;
  for (const Pipeline::Link& link : pipeline.links) {
    scratch_bytes = std::max(scratch_bytes, link.stage->scratch_bytes(max_rows));
  }
  for (int i = 0; i < options.compute_streams; ++i) {
    lanes_.push_back({Arena(device, scratch_bytes), device.make_stream(StreamRole::kCompute)});
  }
  for (int i = 0; i < kMaxChunks; ++i) inputs_ready_.emplace_back(device);
}

Context Driver::lane(std::size_t index, bool spare_sms) {
  Lane& lane = lanes_[index % lanes_.size()];
  return {*lane.stream, lane.arena, spare_sms ? sm_budget_ : 0};
}

std::vector<Rows> Driver::run(const Plan& plan, std::span<const Batch> batches,
                              const Probe& probe) {
  const std::vector<Range> chunks = plan.chunks();
  const Checker checker("driver");
  checker.that(plan.rows() <= max_rows_, "the step has more rows than were reserved");
  checker.that(chunks.size() <= inputs_ready_.size(), "the plan has too many chunks");
  checker.that(std::ranges::equal(chunks, batches, {}, &Range::size, &Batch::rows),
               "the batches are not the plan's chunks");

  const bool cut = plan.tactic.schedule != Schedule::kOff;
  const bool interleaved = chunks.size() > 1;
  Stream& collective = cut ? *collective_ : stream();
  for (std::size_t c = 0; c < chunks.size(); ++c) inputs_ready_[c].set(stream(), cut);

  seam_.skip_collectives(!probe.collectives);

  const SeamSpec nothing;
  const SeamSpec* previous = &nothing;
  const int links = static_cast<int>(pipeline_.links.size());
  for (int s = 0; s < (probe.stages > 0 ? std::min(probe.stages, links) : links); ++s) {
    const Stage* stage = pipeline_.links[s].stage.get();
    const SeamSpec& seam = pipeline_.links[s].seam;
    const auto traced = [&](Activity::Kind kind, int part, Stream& on, auto enqueue) {
      const int index = &on == collective_.get() ? Activity::kCollectiveStream
                                                 : part % static_cast<int>(lanes_.size());
      if (probe.timeline) probe.timeline->begin({kind, s, part, index}, on);
      enqueue();
      if (probe.timeline) probe.timeline->end(on);
    };
    for (int c = 0; c < std::ssize(chunks); ++c) {
      const Range chunk = chunks[c];
      const Context body = lane(c, plan.tactic.spare_sms && interleaved);
      inputs_ready_[c].hold(body.stream);
      if (c > 0 && stage->reads_earlier_rows()) body_done_.hold(body.stream);
      body.arena.reset();
      const std::vector<Rows> inputs = seam_.outputs(*previous, chunk);
      Tail tail;
      traced(Activity::Kind::kBody, c, body.stream,
             [&] { tail = stage->run({batches[c], inputs}, body); });
      body_done_.set(body.stream, cut && lanes_.size() > 1);

      for (int p = 0; const Range piece : plan.pieces(chunk)) {
        const Context ctx = lane(c + p, plan.tactic.spare_sms && (interleaved || p > 0));
        body_done_.hold(ctx.stream);
        traced(Activity::Kind::kTail, c + p, ctx.stream, [&] {
          tail({piece.begin - chunk.begin, piece.end - chunk.begin}, seam_.partial(piece), ctx);
        });
        tail_done_.set(ctx.stream, cut);
        tail_done_.hold(collective);
        traced(Activity::Kind::kSeam, c + p, collective,
               [&] { seam_.close(seam, piece, plan.tactic.reduce, collective); });
        ++p;
      }
      inputs_ready_[c].set(collective, cut);
    }
    previous = &seam;
  }
  // The collective stream has waited for every tail, so this joins the compute streams too.
  inputs_ready_[chunks.size() - 1].hold(stream());
  return seam_.outputs(*previous, {0, plan.rows()});
}

}  // namespace weft
