// Collectives among the ranks of one group.
#pragma once

#include <span>
#include <string>

#include "weft/kernels/core/matrix.h"

namespace weft {

class Stream;

struct GroupOptions {
  std::string id;  // From rank 0's Device::new_group_id(). A group of one needs none.
  int rank = 0;
  int size = 1;
  int max_sms = 0;  // The most that a collective on a kCollective stream may take; 0 is any number.
  // If positive, this rank has no peers, and a GPU only spends the time that such a link would
  // take.
  double modelled_link_bytes_per_second = 0;
  // For GPUs that claim peer access and lack it. NCCL decides once, so the process's first group
  // sets this for all.
  bool avoid_peer_access = false;
};

// Rows that one rank sends to all, or whose sum one rank gets.
struct Rooted {
  Matrix rows;
  int root = 0;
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

  // For the next two, rows are size() equal shares, one for each rank.
  Matrix own_share(const Matrix& rows) const;
  // Replaces this rank's share by its sum over the ranks. The other shares become undefined.
  void reduce_scatter(const Matrix& rows, Stream& stream);
  // Each rank has written its own share of every part. Fills in the rest, in one launch.
  void all_gather(std::span<const Matrix> parts, Stream& stream);
  void all_gather(const Matrix& rows, Stream& stream) { all_gather({&rows, 1}, stream); }

  // The next two take shares of any sizes, and run all parts in one launch.
  // Every rank gets the root's rows.
  void broadcast(std::span<const Rooted> parts, Stream& stream);
  // The root's rows become their sum over the ranks. The other ranks' become undefined.
  void reduce(std::span<const Rooted> parts, Stream& stream);

  // Throws if a link has reported an error since. Any thread may call.
  virtual void throw_if_failed() const {}

 protected:
  explicit Communicator(const GroupOptions& options) : rank_(options.rank), size_(options.size) {}

 private:
  virtual void enqueue_all_reduce(const Matrix& rows, Stream& stream) = 0;
  virtual void enqueue_reduce_scatter(const Matrix& rows, Stream& stream) = 0;
  virtual void enqueue_all_gather(std::span<const Matrix> parts, Stream& stream) = 0;
  virtual void enqueue_broadcast(std::span<const Rooted> parts, Stream& stream) = 0;
  virtual void enqueue_reduce(std::span<const Rooted> parts, Stream& stream) = 0;

  int rank_;
  int size_;
};

}  // namespace weft
