// Collectives among the ranks of one group.
#pragma once

#include <string>

#include "weft/kernels/core/matrix.h"

namespace weft {

class Stream;

struct GroupOptions {
  std::string id;  // From rank 0's Device::new_group_id(). A group of one needs none.
  int rank = 0;
  int size = 1;
  int max_sms = 0;  // The most SMs that a collective may occupy; 0 leaves it to NCCL.
};

// All ranks enqueue the same collectives in the same order, on contiguous rows. Two collectives of
// a group must not run at once: use one stream, or order them by events.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Replaces `rows` by their sum over the ranks; every rank gets the same bits.
  virtual void all_reduce(const Matrix& rows, Stream& stream) = 0;
  // `rows` is size() equal runs of rows, of which each rank has written its own. Fills in the rest.
  virtual void all_gather(const Matrix& rows, Stream& stream) = 0;
  // From any thread: ends running and later collectives, so that no stream waits for a lost rank.
  virtual void abort() = 0;
};

}  // namespace weft
