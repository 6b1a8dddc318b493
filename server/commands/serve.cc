#include "weft/server/commands/serve.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <deque>
#include <future>

#include "weft/engine/model/summary.h"
#include "weft/kernels/core/attention.h"
#include "weft/server/commands/model_length.h"
#include "weft/server/launcher/private_socket.h"
#include "weft/server/launcher/stop_signals.h"
#include "weft/server/rpc/worker_group.h"

namespace weft {
namespace {

using std::chrono::steady_clock;

constexpr std::uint64_t kFirstEpoch = 1;
// A dying worker's stream closes before its exit status can be read.
constexpr std::chrono::seconds kExitGrace{2};
// A GPU needs thousands of rows to be busy. On a CPU, that many would stall decoding for seconds.
constexpr int kCudaStepTokens = 8192;
constexpr int kCpuStepTokens = 512;

// All that can be known, and refused, before any worker starts.
struct Plan {
  Placement placement;
  ExecutorOptions executor;
  ServedModel model;
};

Plan make_plan(const ServeOptions& options) {
  const Placement placement =
      place_ranks(options.placement, inspect_machine(options.placement.device));

  ExecutorOptions executor = options.executor;
  const bool real_weights = executor.load_format != LoadFormat::kDummy;
  ModelSource source = options.model;
  source.weights = real_weights;
  executor.model_folder = std::filesystem::absolute(locate_model(source));
  const ModelSummary summary = summarize_model(executor.model_folder);
  executor.max_model_len = length_within_model(options.max_model_len, summary.max_positions);
  executor.max_num_batched_tokens = options.max_num_batched_tokens.value_or(
      placement.on_cuda() ? kCudaStepTokens : kCpuStepTokens);

  ServedModel model{.name = options.served_model_name.value_or(source.name),
                    .family = summary.family,
                    .quantization = executor.quantization == Quantization::kInt8 ? "int8" : "none",
                    .vocab_size = summary.vocab_size,
                    .max_logprobs = executor.max_logprobs,
                    .defaults = read_generation_defaults(executor.model_folder)};
  if (!model.defaults.unapplied.empty()) {
    spdlog::warn(
        "the checkpoint's generation config sets {}, which Weft does not apply; answers may differ "
        "from those of transformers",
        fmt::join(model.defaults.unapplied, ", "));
  }
  if (real_weights || std::filesystem::exists(executor.model_folder / "tokenizer.json")) {
    model.tokenizer.emplace(executor.model_folder);
  }
  return {placement, executor, model};
}

class Server {
 public:
  Server(ApiServer& api, Plan plan)
      : api_(api),
        plan_(std::move(plan)),
        group_(socket_.address(), plan_.placement.ranks, kFirstEpoch) {}

  // Each user of a member ends before that member does.
  ~Server() {
    close(GroupEnded::by_request().what());
    api_.shut_down();
  }

  // Returns after stop(), and throws if the ranks fail. `on_ready` must not block.
  void run(const ServeOptions& options, const std::function<void()>& on_ready) {
    try {
      launch_workers();
      start_replica(options);
      api_.open(frontend_.emplace(plan_.model, *replica_));
      spdlog::info("{} is ready on {}", plan_.model.name, api_.address());
      on_ready();
      group_.wait();
    } catch (const GroupEnded& end) {
      api_.close();
      const std::string cause = explain(end);
      close(cause);
      if (!end.requested()) throw std::runtime_error(cause);
    }
  }

  // From any thread.
  void stop() { group_.end(GroupEnded::by_request()); }

 private:
  void launch_workers() {
    for (int rank = 0; rank < plan_.placement.ranks; ++rank) {
      workers_.emplace_back(worker_program(plan_.placement, rank, socket_.address()),
                            [this, rank] { group_.end(GroupEnded::by_loss_of(rank)); });
    }
    group_.gather();
    socket_.remove();
    for (int rank = 0; const RankInfo& info : group_.describe()) {
      spdlog::info("rank {} is process {} on {} ({})", rank++, info.pid, info.device,
                   info.device_name);
    }
  }

  void start_replica(const ServeOptions& options) {
    const ExecutorOptions& executor = plan_.executor;
    const LoadReport loaded = group_.load(executor, options.kv_budget);
    const std::int64_t pool_tokens = std::int64_t{loaded.kv_blocks} * kKvBlockTokens;
    spdlog::info("loaded in {}; the KV cache holds {} tokens", loaded.dtype, pool_tokens);

    const int length =
        length_within_pool(executor.max_model_len, options.max_model_len.has_value(), pool_tokens);
    if (length < executor.max_model_len) {
      spdlog::warn("--max-model-len is lowered from the model's {} to {}, to fit the KV cache",
                   executor.max_model_len, length);
    }
    plan_.model.dtype = loaded.dtype;
    plan_.model.max_model_len = length;

    replica_.emplace(group_,
                     SchedulerOptions{.max_model_len = length,
                                      .max_num_seqs = executor.max_num_seqs,
                                      .max_num_batched_tokens = executor.max_num_batched_tokens,
                                      .kv_blocks = loaded.kv_blocks,
                                      .kv_block_tokens = kKvBlockTokens});
    group_.start(loaded.kv_blocks, [this](int rank, StepResult result) {
      replica_->receive(rank, std::move(result));
    });
  }

  void close(const std::string& cause) {
    api_.close();
    if (replica_) replica_->close(cause);
    // Workers hold nothing worth saving, and one that is still dialling would report an error.
    workers_.clear();
    group_.disconnect();
  }

  std::string explain(const GroupEnded& end) const {
    if (!end.lost_rank()) return end.what();
    const auto exit = workers_[*end.lost_rank()].wait_until(steady_clock::now() + kExitGrace);
    return fmt::format("{}: its process {}", end.what(), exit.value_or("closed its connection"));
  }

  ApiServer& api_;
  Plan plan_;
  PrivateSocket socket_;
  WorkerGroup group_;
  std::deque<Process> workers_;  // By rank.
  std::optional<Replica> replica_;
  std::optional<Frontend> frontend_;
};

}  // namespace

void serve(const ServeOptions& options, const ServerTask& task) {
  const StopSignals signals;
  ApiServer api(options.api);  // First, so that a port in use is found before any long wait.
  Plan plan = [&] {
    // A download cannot be interrupted, but resumes, and nothing needs cleaning up yet.
    const std::stop_callback exit_now(signals.token(),
                                      [&] { std::_Exit(task ? EXIT_FAILURE : EXIT_SUCCESS); });
    return make_plan(options);
  }();

  Server server(api, std::move(plan));
  const std::stop_callback stop(signals.token(), [&] { server.stop(); });
  if (!task) return server.run(options, [] {});

  // The task gets the other thread, since the workers live only as long as the one that forks them.
  std::future<void> outcome;
  server.run(options, [&] {
    outcome = std::async(std::launch::async, [&] {
      std::packaged_task<void(const std::string&)> run_task(task);
      run_task(api.address());
      server.stop();
      run_task.get_future().get();
    });
  });
  if (!outcome.valid()) throw std::runtime_error("interrupted before the server was ready");
  outcome.get();
}

}  // namespace weft
