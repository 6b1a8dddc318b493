// Notes when the streams really did their work.
#pragma once

#include <memory>
#include <vector>

#include "weft/engine/backend/device.h"
#include "weft/engine/overlap/trial.h"

namespace weft {

class Timeline {
 public:
  explicit Timeline(Device& device) : device_(device) {}

  // Around the work that the activity stands for.
  void begin(const Activity& activity, Stream& stream) {
    entries_.push_back({activity, device_.make_timed_event(), device_.make_timed_event()});
    stream.record(*entries_.back().begin);
  }
  void end(Stream& stream) { stream.record(*entries_.back().end); }

  // Waits for the work. Times count from the first activity's begin.
  std::vector<Activity> read() const {
    std::vector<Activity> activities;
    for (const Entry& entry : entries_) {
      Activity& activity = activities.emplace_back(entry.activity);
      activity.begin_seconds = entry.begin->seconds_since(*entries_.front().begin);
      activity.end_seconds = entry.end->seconds_since(*entries_.front().begin);
    }
    return activities;
  }

 private:
  struct Entry {
    Activity activity;
    std::unique_ptr<Event> begin;
    std::unique_ptr<Event> end;
  };

  Device& device_;
  std::vector<Entry> entries_;
};

}  // namespace weft
