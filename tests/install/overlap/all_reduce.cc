// Runs an overlapped matmul and all-reduce on two CPU ranks, and fails unless the sum is right.
#include <algorithm>
#include <future>
#include <iostream>
#include <string>
#include <vector>

#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/engine/overlap/collective_matmul.h"

namespace {

constexpr int kRows = 256;
constexpr int kInputs = 16;
constexpr int kOutputs = 8;

bool sums_right(weft::Device& device, const std::string& id, int rank) {
  constexpr weft::DType kFloat = weft::DType::kF32;
  const auto communicator = device.join({.id = id, .rank = rank, .size = 2});
  const auto stream = device.make_stream(weft::StreamRole::kCompute);
  weft::Arena arena(device, 1 << 20);
  weft::CollectiveMatmul matmul({device, *communicator});

  std::vector<float> x(kRows * kInputs, static_cast<float>(rank + 1));
  std::vector<float> w(kOutputs * kInputs, 0.5F);
  std::vector<float> y(kRows * kOutputs);
  matmul.linear_all_reduce(
      {weft::Matrix::dense(x.data(), kFloat, kRows, kInputs)},
      weft::Linear(weft::Rows{weft::Matrix::dense(w.data(), kFloat, kOutputs, kInputs)}),
      {.stream = *stream,
       .arena = arena,
       .tactic = {.schedule = weft::Schedule::kSplit, .chunks = 2},
       .out = weft::Matrix::dense(y.data(), kFloat, kRows, kOutputs)});
  stream->synchronize();
  return std::ranges::all_of(y, [](float sum) { return sum == (1 + 2) * 0.5F * kInputs; });
}

}  // namespace

int main() {
  const auto first = weft::make_cpu_device({});
  const auto second = weft::make_cpu_device({});
  const std::string id = first->new_group_id();
  auto other = std::async(std::launch::async, [&] { return sums_right(*second, id, 1); });
  if (sums_right(*first, id, 0) && other.get()) return 0;
  std::cerr << "error: the sum over the ranks is wrong\n";
  return 1;
}
