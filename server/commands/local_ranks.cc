#include "weft/server/commands/local_ranks.h"

#include <spdlog/spdlog.h>

#include "weft/server/commands/model_length.h"
#include "weft/server/commands/quantization_flag.h"

namespace weft {
namespace {

using std::chrono::steady_clock;

constexpr std::uint64_t kFirstEpoch = 1;
// A dying worker's stream closes before its exit status can be read.
constexpr std::chrono::seconds kExitGrace{2};
// A GPU needs thousands of rows to be busy. On a CPU, that many would stall decoding for seconds.
constexpr int kCudaStepTokens = 8192;
constexpr int kCpuStepTokens = 512;

}  // namespace

RankPlan plan_ranks(const ServeOptions& options, const Machine& machine) {
  const Placement placement = place_ranks(options.placement, machine);
  ExecutorOptions executor = options.executor;
  ModelSource source = options.model;
  source.weights = executor.load_format != LoadFormat::kDummy;
  executor.model_folder = std::filesystem::absolute(locate_model(source));
  const ModelSummary model = summarize_model(executor.model_folder);
  executor.quantization = quantization_at_load(options.quantization, model);
  executor.max_model_len = length_within_model(options.max_model_len, model.max_positions);
  const bool quantized =
      executor.quantization != Quantization::kAuto || !model.quantization.empty();
  executor.max_num_seqs = options.max_num_seqs.value_or(
      default_slots(placement, machine, model.parameters * (quantized ? 1 : 2)));
  executor.max_num_batched_tokens = options.max_num_batched_tokens.value_or(
      placement.on_cuda() ? kCudaStepTokens : kCpuStepTokens);
  return {placement, executor, model};
}

LocalRanks::LocalRanks(const Placement& placement)
    : placement_(placement), group_(socket_.address(), placement.ranks, kFirstEpoch) {}

void LocalRanks::dismiss() {
  // Workers hold nothing worth saving, and one that is still dialling would report an error.
  workers_.clear();
  group_.disconnect();
}

void LocalRanks::launch() {
  for (int rank = 0; rank < placement_.ranks; ++rank) {
    workers_.emplace_back(worker_program(placement_, rank, socket_.address()),
                          [this, rank] { group_.end(GroupEnded::by_loss_of(rank)); });
  }
  group_.gather();
  socket_.remove();
  for (int rank = 0; const RankInfo& info : group_.describe()) {
    spdlog::info("rank {} is process {} on {} ({})", rank++, info.pid, info.device,
                 info.device_name);
  }
}

std::string LocalRanks::explain(const GroupEnded& end) const {
  if (!end.lost_rank()) return end.what();
  const auto exit = workers_[*end.lost_rank()].wait_until(steady_clock::now() + kExitGrace);
  return fmt::format("{}: its process {}", end.what(), exit.value_or("closed its connection"));
}

}  // namespace weft
