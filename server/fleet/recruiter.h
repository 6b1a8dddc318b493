// Where one replica's workers come from, for each of its groups.
#pragma once

#include <stop_token>
#include <string>

#include "weft/server/rpc/group_ended.h"
#include "weft/server/rpc/worker_link.h"

namespace weft {

// A device that is blamed for so many failed starts in a row is left out.
inline constexpr int kFailedStartsOfLostDevice = 3;

// One thread calls gather(), perhaps note_start(), and dismiss(), again and again.
class Recruiter {
 public:
  virtual ~Recruiter() = default;

  // Of a whole group.
  virtual int ranks() const = 0;
  // By rank, and fewer than ranks() if devices stay lost. Throws GroupEnded.
  virtual WorkerLinks gather(const std::stop_token& stopped) = 0;
  virtual void note_start() = 0;
  // Whether gather() would now give a whole group, where the last one was not.
  virtual bool could_grow() = 0;
  // Ends the workers. Returns the cause, with what it knows of them.
  virtual std::string dismiss(const GroupEnded& end) = 0;
};

}  // namespace weft
