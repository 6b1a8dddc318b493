// A fixture whose ranks are threads that share the test's device, each with a stream of its own.
#pragma once

#include <chrono>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "../../kernels/row_op_test.h"
#include "weft/tests/support/ranks.h"

namespace weft::test {

using namespace std::chrono_literals;

// With CUDA's 8 hardware queues, one rank's kernel could queue behind another's that waits for it.
inline const int kQueuesForAllRanks = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);

struct Team {
  std::vector<std::unique_ptr<PeerGroup>> groups;
  std::vector<std::unique_ptr<Stream>> streams;

  int size() const { return static_cast<int>(groups.size()); }

  std::vector<std::string> handles() const {
    std::vector<std::string> all(groups.size());
    for (int rank = 0; rank < size(); ++rank) all[rank] = groups[rank]->handle();
    return all;
  }

  // Calls body(rank, group, stream) on all ranks side by side, and waits for their streams. On a
  // GPU it must not allocate, free or be the first to launch an operator: each of those can wait
  // for another rank's kernel.
  template <typename Body>
  void run(Body body) {
    on_ranks(size(), [&](int rank) {
      body(rank, *groups[rank], *streams[rank]);
      streams[rank]->synchronize();
      groups[rank]->throw_if_failed();
      return true;
    });
  }
};

class PeerTest : public RowOpTest {
 protected:
  // Long enough for a busy machine.
  static constexpr auto kPatience = 20s;

  Team unconnected(PeerOptions options, StreamRole role = StreamRole::kCompute) {
    Team team;
    for (options.rank = 0; options.rank < options.size; ++options.rank) {
      team.groups.push_back(device().make_peer_group(options));
      team.streams.push_back(device().make_stream(role));
    }
    return team;
  }

  Team connected(const PeerOptions& options, StreamRole role = StreamRole::kCompute) {
    Team team = unconnected(options, role);
    for (const auto& group : team.groups) group->connect(team.handles());
    return team;
  }

  // A copy of `matrix` in the group's registered memory.
  Matrix registered_copy(const Matrix& matrix, PeerGroup& group, std::size_t offset = 0) {
    Matrix copy = matrix;
    copy.data = group.registered().data() + offset;
    stream().copy(copy.data, matrix.data, matrix.row(matrix.rows) - matrix.row(0));
    stream().synchronize();
    return copy;
  }

  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return std::data(choices)[random()() % choices.size()];
  }
  bool coin() { return one_of({false, true}); }
};

}  // namespace weft::test
