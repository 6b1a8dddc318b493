#include "weft/engine/overlap/streams.h"

#include <utility>

#include "weft/kernels/core/check.h"

namespace weft {

void Marker::set(Stream& stream, bool shared) {
  origin_ = &stream;
  if (shared) stream.record(*event_);
}

void Marker::hold(Stream& stream) const {
  if (&stream != origin_) stream.wait(*event_);
}

Streams::Streams(Device& device, int compute_streams) : fork_(device), handover_(device) {
  Checker("streams").within("compute_streams", compute_streams, 1, kMaxChunks);
  for (int i = 0; i < compute_streams; ++i) {
    sides_.push_back({device.make_stream(i == 0 ? StreamRole::kCollective : StreamRole::kCompute)});
  }
}

void Streams::run(Stream& caller, const Tactic& tactic, const std::function<void()>& body) {
  Checker("tactic").within("compute_streams", tactic.compute_streams, 1, std::ssize(sides_));
  caller_ = &caller;
  tactic_ = tactic;
  for (Side& side : sides_) side.forked = false;
  fork_.set(caller, tactic.schedule != Schedule::kOff);
  try {
    body();
  } catch (...) {
    join();  // What is enqueued already may use memory that the caller is about to free.
    throw;
  }
  join();
}

void Streams::join() {
  for (const Side& side : sides_) {
    if (side.forked) order(*side.stream, *caller_);
  }
}

Stream& Streams::compute(int index) {
  return lane_of(index) == 0 ? *caller_ : enter(sides_[lane_of(index)]);
}

Stream& Streams::collective() {
  return tactic_.schedule == Schedule::kOff ? *caller_ : enter(sides_.front());
}

void Streams::order(Stream& earlier, Stream& later) {
  handover_.set(earlier, &earlier != &later);
  handover_.hold(later);
}

Stream& Streams::enter(Side& side) {
  if (!std::exchange(side.forked, true)) fork_.hold(*side.stream);
  return *side.stream;
}

}  // namespace weft
