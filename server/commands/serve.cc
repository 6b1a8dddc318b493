#include "weft/server/commands/serve.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <future>
#include <thread>

#include "weft/kernels/core/attention.h"
#include "weft/server/commands/apis.h"
#include "weft/server/commands/local_ranks.h"
#include "weft/server/commands/model_length.h"
#include "weft/server/commands/quantization_flag.h"
#include "weft/server/commands/tuning.h"
#include "weft/server/launcher/stop_signals.h"

namespace weft {
namespace {

ServedModel served_model(const ServeOptions& options, const RankPlan& plan) {
  const ExecutorOptions& executor = plan.executor;
  std::vector<std::string> names = options.served_model_names;
  if (names.empty()) names = {options.model.name};
  ServedModel model{.name = names.front(),
                    .aliases = {names.begin() + 1, names.end()},
                    .family = plan.model.family,
                    .quantization = running_quantization(executor.quantization, plan.model),
                    .vocab_size = plan.model.vocab_size,
                    .max_logprobs = executor.max_logprobs,
                    .defaults = read_generation_defaults(executor.model_folder)};
  if (!model.defaults.unapplied.empty()) {
    spdlog::warn(
        "the checkpoint's generation config sets {}, which Weft does not apply; answers may differ "
        "from those of transformers",
        fmt::join(model.defaults.unapplied, ", "));
  }
  if (executor.load_format != LoadFormat::kDummy ||
      std::filesystem::exists(executor.model_folder / "tokenizer.json")) {
    model.tokenizer.emplace(executor.model_folder);
    model.chat_template.emplace(executor.model_folder, options.chat_template);
    if (const auto problem = model.chat_template->problem()) spdlog::info("no chat: {}", *problem);
  }
  return model;
}

class Server {
 public:
  Server(Apis& api, RankPlan plan, ServedModel model)
      : api_(api), plan_(std::move(plan)), model_(std::move(model)), ranks_(plan_.placement) {}

  // Each user of a member ends before that member does.
  ~Server() {
    close(GroupEnded::by_request().what());
    api_.shut_down();
  }

  // Returns after stop(), and throws if the ranks fail. `on_ready` must not block.
  void run(const ServeOptions& options, const std::function<void()>& on_ready) {
    try {
      ranks_.launch();
      start_replica(options);
      api_.open(frontend_.emplace(model_, *replica_, options.frontend));
      spdlog::info("{} is ready on {}", model_.name, api_.addresses());
      on_ready();
      group_.wait();
    } catch (const GroupEnded& end) {
      api_.close();
      const std::string cause = ranks_.explain(end);
      close(cause);
      if (!end.requested()) throw std::runtime_error(cause);
    }
  }

  // From any thread.
  void stop() { group_.end(GroupEnded::by_request()); }

 private:
  void start_replica(const ServeOptions& options) {
    const ExecutorOptions& executor = plan_.executor;
    const LoadReport loaded = group_.load(executor, options.kv_budget);
    const std::int64_t pool_tokens = std::int64_t{loaded.kv.blocks} * kKvBlockTokens;
    spdlog::info("loaded in {}; the KV cache holds {} tokens and the swap space {}", loaded.dtype,
                 pool_tokens, std::int64_t{loaded.kv.swap_blocks} * kKvBlockTokens);

    const auto& [schemes, fallbacks] = loaded.quantized;
    model_.schemes.assign(schemes.begin(), schemes.end());
    if (!schemes.empty()) {
      spdlog::info("quantized by {}: {}", model_.quantization, fmt::join(schemes, "; "));
    }
    for (const std::string& reason : fallbacks) {
      spdlog::warn("some layers run weight-only, with unquantized activations, because {}", reason);
    }

    const int length = length_within_pool(executor.max_model_len, options.max_model_len.has_value(),
                                          pool_tokens, executor.kv_cache_dtype);
    if (length < executor.max_model_len) {
      spdlog::warn("--max-model-len is lowered from the model's {} to {}, to fit the KV cache",
                   executor.max_model_len, length);
    }
    model_.dtype = loaded.dtype;
    const bool own_dtype = executor.kv_cache_dtype != KvCacheDType::kAuto;
    model_.kv_cache_dtype = own_dtype ? name_of(executor.kv_cache_dtype) : loaded.dtype;
    model_.max_model_len = length;

    const Tactics tactics = choose_tactics(executor, loaded.hardware, group_, options.cache_root);
    replica_.emplace(group_,
                     SchedulerOptions{.max_model_len = length,
                                      .max_num_seqs = executor.max_num_seqs,
                                      .max_num_batched_tokens = executor.max_num_batched_tokens,
                                      .kv_blocks = loaded.kv.blocks,
                                      .kv_block_tokens = kKvBlockTokens,
                                      .swap_blocks = loaded.kv.swap_blocks,
                                      .prefix_caching = options.prefix_caching},
                     tactics);
    group_.start(loaded.kv, tactics, [this](int rank, StepResult result) {
      replica_->receive(rank, std::move(result));
    });
  }

  void close(const std::string& cause) {
    api_.close();
    if (replica_) replica_->close(cause);
    ranks_.dismiss();
  }

  Apis& api_;
  RankPlan plan_;
  ServedModel model_;
  LocalRanks ranks_;
  WorkerGroup& group_ = ranks_.group();
  std::optional<Replica> replica_;
  std::optional<Frontend> frontend_;
};

}  // namespace

void serve(const ServeOptions& options, const ServerTask& task) {
  const StopSignals signals;
  // First, so that a port in use is found before any long wait.
  Apis api(options.api, options.http_port);
  auto [plan, model] = [&] {
    // A download cannot be interrupted, but resumes, and nothing needs cleaning up yet.
    const std::stop_callback exit_now(signals.token(),
                                      [&] { std::_Exit(task ? EXIT_FAILURE : EXIT_SUCCESS); });
    const RankPlan ranks = plan_ranks(options, inspect_machine(options.placement.device));
    return std::pair(ranks, served_model(options, ranks));
  }();

  Server server(api, std::move(plan), std::move(model));
  const std::stop_callback stop(signals.token(), [&] { server.stop(); });
  if (!task) return server.run(options, [] {});

  // The task gets the other thread, since the workers live only as long as the one that forks them.
  std::packaged_task<void(const std::string&, const std::stop_token&)> run_task(task);
  std::future<void> outcome = run_task.get_future();
  std::jthread runner;
  server.run(options, [&] {
    runner = std::jthread([&](const std::stop_token& ended) {
      run_task(api.grpc_address(), ended);
      server.stop();
    });
  });
  if (!runner.joinable()) throw std::runtime_error("interrupted before the server was ready");
  runner.request_stop();
  outcome.get();
}

}  // namespace weft
