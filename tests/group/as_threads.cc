#include <thread>

#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/tests/group/group_test.h"
#include "weft/tests/support/unruly_streams.h"

namespace weft::test {

std::vector<int> rank_counts() {
  return {1, 2, 3, 4, 5, 6, 7, 8};
}

bool launch_ranks(int ranks, const std::function<void(int rank)>& body) {
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) threads[rank] = std::jthread(body, rank);
  return true;
}

std::unique_ptr<Device> open_device(int rank) {
  return make_cpu_device(unruly_streams(rank));
}

}  // namespace weft::test
