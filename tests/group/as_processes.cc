// CUDA does not survive a fork, so the test's own process never starts it.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <set>
#include <thread>

#include "weft/engine/backend/cuda/cuda_device.h"
#include "weft/tests/group/group_test.h"
#include "weft/tests/support/capability.h"

namespace weft::test {
namespace {

constexpr int kNoGpu = 77;

[[noreturn]] void become_rank(int rank, const std::function<void(int rank)>& body) {
  // NCCL refuses two ranks on one GPU unless it takes them for different hosts.
  setenv("NCCL_HOSTID", ("weft-rank-" + std::to_string(rank)).c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  if (cuda_device_count() == 0) std::_Exit(kNoGpu);
  std::thread(body, rank).join();
  std::fflush(nullptr);
  std::_Exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
}

}  // namespace

std::vector<int> rank_counts() {
  return {2, 4};
}

bool launch_ranks(int ranks, const std::function<void(int rank)>& body) {
  std::fflush(nullptr);
  std::set<pid_t> running;
  for (int rank = 0; rank < ranks; ++rank) {
    const pid_t child = fork();
    if (child == 0) become_rank(rank, body);
    if (child < 0) std::abort();
    running.insert(child);
  }
  bool ran = true;
  while (!running.empty()) {
    int status = 0;
    running.erase(wait(&status));
    if (WIFEXITED(status) && WEXITSTATUS(status) == kNoGpu) {
      ran = false;
    } else if (status != 0) {
      ADD_FAILURE() << "a rank ended with wait status " << status;
    }
    if (!WIFSIGNALED(status)) continue;
    for (const pid_t other : running) kill(other, SIGKILL);
  }
  return ran;
}

std::unique_ptr<Device> open_device(int rank) {
  return make_cuda_device(rank % cuda_device_count(), max_capability());
}

}  // namespace weft::test
