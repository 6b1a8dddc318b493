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
      options_(options),
      gpu_link_(device.info().kind == DeviceKind::kCuda && group.size() > 1),
      sm_budget_(gpu_link_ ? device.info().sm_count - options.comm_sms : 0),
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
  for (int i = 0; i < std::min(options.compute_streams, options.chunks); ++i) {
    lanes_.push_back({Arena(device, scratch_bytes), device.make_stream(StreamRole::kCompute)});
  }
  for (int i = 0; i < kMaxChunks; ++i) inputs_ready_.emplace_back(device);
}

Context Driver::lane(std::size_t index, bool beside_collective) {
  Lane& lane = lanes_[index % lanes_.size()];
  return {*lane.stream, lane.arena, beside_collective ? sm_budget_ : 0};
}

std::vector<Rows> Driver::run(const Plan& plan, std::span<const Batch> batches) {
  const std::vector<Range> chunks = plan.chunks();
  const Checker checker("driver");
  checker.that(plan.rows() <= max_rows_, "the step has more rows than were reserved");
  checker.that(chunks.size() <= inputs_ready_.size(), "the plan has too many chunks");
  checker.that(std::ranges::equal(chunks, batches, {}, &Range::size, &Batch::rows),
               "the batches are not the plan's chunks");

  const bool cut = plan.schedule != Schedule::kOff;
  const bool interleaved = chunks.size() > 1;
  Stream& collective = cut ? *collective_ : stream();
  for (std::size_t c = 0; c < chunks.size(); ++c) inputs_ready_[c].set(stream(), cut);

  const SeamSpec nothing;
  const SeamSpec* previous = &nothing;
  for (const auto& [stage, seam] : pipeline_.links) {
    for (std::size_t c = 0; c < chunks.size(); ++c) {
      const Range chunk = chunks[c];
      const Context body = lane(c, interleaved);
      inputs_ready_[c].hold(body.stream);
      if (c > 0 && stage->reads_earlier_rows()) body_done_.hold(body.stream);
      body.arena.reset();
      const std::vector<Rows> inputs = seam_.outputs(*previous, chunk);
      const Tail tail = stage->run({batches[c], inputs}, body);
      body_done_.set(body.stream, cut && lanes_.size() > 1);

      for (std::size_t p = 0; const Range piece : plan.pieces(chunk)) {
        const Context ctx = lane(c + p, interleaved || p > 0);
        body_done_.hold(ctx.stream);
        tail({piece.begin - chunk.begin, piece.end - chunk.begin}, seam_.partial(piece), ctx);
        tail_done_.set(ctx.stream, cut);
        tail_done_.hold(collective);
        seam_.close(seam, piece, collective);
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
