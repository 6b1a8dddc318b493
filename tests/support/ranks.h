// Runs the ranks of a group as threads of the test.
#pragma once

#include <future>
#include <vector>

namespace weft::test {

// Returns body(0) ... body(ranks - 1), which run side by side.
template <typename Body>
auto on_ranks(int ranks, Body body) {
  using Result = decltype(body(0));
  std::vector<std::future<Result>> running;
  running.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    running.push_back(std::async(std::launch::async, body, rank));
  }
  std::vector<Result> results;
  results.reserve(ranks);
  for (auto& each : running) results.push_back(each.get());
  return results;
}

}  // namespace weft::test
