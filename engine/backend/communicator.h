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
// a group must not run at once: use one stream, or order them by events. A collective waits
// for a lost rank forever; it is the front-end that notices, and ends the process.
class Communicator {
 public:
  virtual ~Communicator() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Replaces `rows` by their sum over the ranks; every rank gets the same bits.
  void all_reduce(const Matrix& rows, Stream& stream);
  // `rows` is size() equal runs of rows, of which each rank has written its own. Fills in the rest.
  void all_gather(const Matrix& rows, Stream& stream);

 protected:
  explicit Communicator(const GroupOptions& options) : rank_(options.rank), size_(options.size) {}

 private:
  virtual void enqueue_all_reduce(const Matrix& rows, Stream& stream) = 0;
  virtual void enqueue_all_gather(const Matrix& rows, Stream& stream) = 0;

  int rank_;
  int size_;
};

}  // namespace weft
