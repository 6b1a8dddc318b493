#include "weft/server/fleet/replica_plan.h"

#include <algorithm>

namespace weft {
namespace {

// A GPU needs thousands of rows to be busy. On a CPU, that many would stall decoding for seconds.
constexpr int kCudaStepTokens = 8192;
constexpr int kCpuStepTokens = 512;

// With a vocabulary of 128,000, a slot takes a megabyte that the KV cache could have had. Only a
// large cache fills many slots.
int default_slots(std::span<const WorkerInfo> ranks, double weight_bytes) {
  constexpr double kMuchRoom = 40e9;
  const auto has_much_room = [&](const WorkerInfo& rank) {
    const double share = static_cast<double>(rank.device_bytes) / rank.ranks_on_device;
    return rank.on_gpu() && share - weight_bytes / ranks.size() >= kMuchRoom;
  };
  return std::ranges::all_of(ranks, has_much_room) ? 1024 : 256;
}

}  // namespace

ExecutorOptions ReplicaPlan::executor_for(std::span<const WorkerInfo> ranks) const {
  ExecutorOptions options = executor;
  const bool quantized = options.quantization != Quantization::kAuto || !model.quantization.empty();
  options.max_num_seqs =
      max_num_seqs.value_or(default_slots(ranks, model.parameters * (quantized ? 1 : 2)));
  options.max_num_batched_tokens =
      max_num_batched_tokens.value_or(ranks.front().on_gpu() ? kCudaStepTokens : kCpuStepTokens);
  return options;
}

}  // namespace weft
