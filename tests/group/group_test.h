// A fixture for tests that run on all ranks of a group: threads with unruly streams on the CPU, and
// processes over real NCCL and CUDA IPC on a GPU.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <random>
#include <vector>

#include "weft/engine/backend/arena.h"
#include "weft/engine/overlap/group.h"

namespace weft::test {

// The program's device gives these three.
std::vector<int> rank_counts();
// Returns false, with nothing run, where there is no device. Each body has a thread of its own with
// no handler, so an exception is printed and ends the test where it is thrown. Unwinding would
// first destroy the rank's communicator, which waits for the other ranks.
bool launch_ranks(int ranks, const std::function<void(int rank)>& body);
std::unique_ptr<Device> open_device(int rank);

// A matrix on the host, with a scale for each row.
struct Table {
  int rows = 0;
  int cols = 0;
  std::vector<double> values = std::vector<double>(static_cast<std::size_t>(rows) * cols);
  std::vector<double> scales = std::vector<double>(rows, 1);

  double& at(int row, int col) { return values[static_cast<std::size_t>(row) * cols + col]; }
  double scaled(int row, int col) const {
    return values[static_cast<std::size_t>(row) * cols + col] * scales[row];
  }
  Table slice(Range range) const;
};

// sum += x * transpose(w), in a plain loop.
void add_product(const Table& x, const Table& w, Table& sum);

// All that one rank has. Every rank's random numbers are the same.
class RankContext {
 public:
  RankContext(const Group& group, Stream& stream);

  const Group group;
  Stream& stream;
  Arena arena;
  const int rank = group.communicator.rank();
  const int ranks = group.communicator.size();
  const bool on_cuda = group.device.info().kind == DeviceKind::kCuda;

  int below(int bound) { return static_cast<int>(random_() % bound); }
  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int>(choices.size()))];
  }
  // Values -1, 0 and 1, and for 8-bit formats scales 1 and 2: every format holds their products'
  // sums exactly.
  Table small_integers(int rows, int cols, DType format);

  // Forgets all uploads, and fills the arena with NaN.
  void reset();
  // Only enqueues the copy, so work on another stream that does not wait reads NaN. Dynamic zero
  // points and the scales of groups differ from row to row and from rank to rank.
  Rows upload(const Table& table, RowFormat format, bool transposed = false);
  // Waits for `stream` alone. Quantized rows come back as the values that they stand for.
  std::vector<double> read(const Rows& rows);

 private:
  void send(const std::vector<float>& values, DType dtype, void* to);

  std::mt19937 random_;
  Buffer host_;
  std::size_t host_used_ = 0;
};

class GroupTest : public testing::TestWithParam<int> {
 protected:
  static void on_every_rank(const std::function<void(RankContext&)>& body);
};

}  // namespace weft::test
