#include "weft/server/commands/serve.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <future>
#include <thread>

#include "weft/engine/weights/fingerprint.h"
#include "weft/server/commands/apis.h"
#include "weft/server/commands/quantization_flag.h"
#include "weft/server/fleet/fleet.h"
#include "weft/server/fleet/local_workers.h"
#include "weft/server/fleet/model_length.h"
#include "weft/server/fleet/remote_workers.h"
#include "weft/server/launcher/stop_signals.h"

namespace weft {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr std::chrono::milliseconds kDrainCheck{10};

ServedModel served_model(const ServeOptions& options, const ReplicaPlan& plan) {
  const ExecutorOptions& executor = plan.executor;
  std::vector<std::string> names = options.served_model_names;
  if (names.empty()) names = {options.model.name};
  ServedModel model{.name = names.front(),
                    .aliases = {names.begin() + 1, names.end()},
                    .family = plan.model.family,
                    .quantization = running_quantization(executor.quantization, plan.model),
                    .vocab_size = plan.model.vocab_size,
                    .max_logprobs = executor.max_logprobs,
                    .deterministic = executor.deterministic,
                    .defaults = read_generation_defaults(executor.model_folder)};
  if (plan.model.overflows_float16 && executor.dtype == DType::kF16) {
    spdlog::warn("{} models can overflow float16, and then talk nonsense; try --dtype bfloat16",
                 model.family);
  }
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
    model.chat_format = detect_chat_format(*model.chat_template, model.tokenizer->vocabulary(),
                                           options.chat_format);
    if (options.chat_format.tool_call_parser != "auto" && !model.chat_format.shows_tools) {
      spdlog::warn("--tool-call-parser has no effect, since the chat template does not take tools");
    }
  }
  return model;
}

void add_what_was_loaded(const FirstStart& start, KvCacheDType kv_dtype, ServedModel& model) {
  const auto& [schemes, fallbacks] = start.loaded.quantized;
  model.schemes.assign(schemes.begin(), schemes.end());
  if (!schemes.empty()) {
    spdlog::info("quantized by {}: {}", model.quantization, fmt::join(schemes, "; "));
  }
  for (const std::string& reason : fallbacks) {
    spdlog::warn("some layers run weight-only, with unquantized activations, because {}", reason);
  }
  model.dtype = start.loaded.dtype;
  model.kv_cache_dtype = kv_dtype != KvCacheDType::kAuto ? name_of(kv_dtype) : model.dtype;
  model.max_model_len = start.max_model_len;
}

class Server {
 public:
  // Takes the ports first, so that one in use is found before any long wait.
  explicit Server(const ServeOptions& options)
      : options_(options),
        api_(options.api, options.http_port),
        router_(options.placement.replicas) {
    if (options.worker_port) {
      worker_listeners_ = listen_on(options.api.host, *options.worker_port, "--worker-port");
    } else {
      placement_ = place_ranks(options.placement, inspect_machine(options.placement.device));
    }
    plan_ = plan_replica(options);
    model_ = served_model(options, plan_);
    terms_ = terms_for(plan_, options);
  }

  // Each user of a member ends before that member does.
  ~Server() {
    router_.close(GroupEnded::by_request().what());
    api_.close();
    fleet_.reset();
    api_.shut_down();
  }

  const std::string& grpc_address() const { return api_.grpc_address(); }

  // False if it is stopped first.
  bool start(const std::stop_token& stopped) {
    fleet_.emplace(plan_, make_recruiters(), router_, options_.restarts);
    const std::optional<FirstStart> started = fleet_->await_start(stopped);
    if (!started) return false;
    add_what_was_loaded(*started, plan_.executor.kv_cache_dtype, model_);
    api_.open(frontend_.emplace(model_, router_, options_.frontend));
    router_.watch_readiness([this](bool ready) { api_.report_health(ready); });
    spdlog::info("{} is ready on {}", model_.name, api_.addresses());
    return true;
  }

  // Throws when no replica is left, and gives the open requests that cause.
  void serve_until(const std::stop_token& stopped) try {
    fleet_->watch(stopped);
  } catch (const std::exception& error) {
    router_.close(error.what());
    throw;
  }

  void drain(const std::stop_token& stopped) {
    router_.drain();
    if (frontend_->is_idle()) return;
    spdlog::info("draining {} requests for up to {:g} s; a second signal ends the server at once",
                 frontend_->status().open_requests, options_.shutdown_timeout_s);
    const auto deadline = std::chrono::steady_clock::now() + Seconds(options_.shutdown_timeout_s);
    while (!frontend_->is_idle()) {
      if (std::chrono::steady_clock::now() >= deadline) {
        return spdlog::warn("--shutdown-timeout has passed with {} requests open",
                            frontend_->status().open_requests);
      }
      std::this_thread::sleep_for(kDrainCheck);
      serve_until(stopped);
    }
  }

 private:
  std::vector<std::unique_ptr<Recruiter>> make_recruiters() {
    const PlacementOptions& wanted = options_.placement;
    if (worker_listeners_) {
      terms_.token = options_.join_token;
      terms_.tls = options_.api.tls;
      remote_.emplace(*std::move(worker_listeners_), terms_,
                      RemoteOptions{.ranks = wanted.ranks.value_or(1),
                                    .replicas = wanted.replicas,
                                    .device = wanted.device,
                                    .rejoin_timeout = Seconds(options_.rejoin_timeout_s)});
    }
    std::vector<std::unique_ptr<Recruiter>> recruiters(wanted.replicas);
    for (int replica = 0; replica < wanted.replicas; ++replica) {
      recruiters[replica] =
          remote_ ? remote_->make_recruiter()
                  : std::make_unique<LocalWorkers>(placement_, terms_, replica, wanted.replicas);
    }
    return recruiters;
  }

  const ServeOptions& options_;
  Apis api_;
  std::optional<Listeners> worker_listeners_;
  Placement placement_;
  ReplicaPlan plan_;
  ServedModel model_;
  WorkerTerms terms_;

  Router router_;
  std::optional<Frontend> frontend_;
  std::optional<RemoteWorkers> remote_;
  std::optional<Fleet> fleet_;
};

// The task gets a thread of its own, so that this one can tell it when the server ends.
void run_task(std::optional<Server>& server, const ServerTask& task,
              const std::stop_token& signalled) {
  std::stop_source ended;
  const std::stop_callback on_signal(signalled, [&] { ended.request_stop(); });
  std::packaged_task<void(const std::string&, const std::stop_token&)> packaged(task);
  std::future<void> outcome = packaged.get_future();
  std::jthread runner([&, address = server->grpc_address()](const std::stop_token& stopped) {
    packaged(address, stopped);
    ended.request_stop();
  });
  server->serve_until(ended.get_token());
  runner.request_stop();
  server.reset();
  outcome.get();
}

}  // namespace

ReplicaPlan plan_replica(const ServeOptions& options) {
  ExecutorOptions executor = options.executor;
  ModelSource source = options.model;
  source.weights = executor.load_format != LoadFormat::kDummy;
  executor.model_folder = std::filesystem::absolute(locate_model(source));
  const ModelSummary model = summarize_model(executor.model_folder);
  executor.quantization = quantization_at_load(options.quantization, model);
  executor.max_model_len = length_within_model(options.max_model_len.value_or(model.default_length),
                                               model.max_positions);
  return {.model = model,
          .executor = executor,
          .max_num_seqs = options.max_num_seqs,
          .max_num_batched_tokens = options.max_num_batched_tokens,
          .length_was_asked = options.max_model_len.has_value(),
          .kv_budget = options.kv_budget,
          .prefix_caching = options.prefix_caching,
          .cache_root = options.cache_root};
}

WorkerTerms terms_for(const ReplicaPlan& plan, const ServeOptions& options) {
  const bool with_weights = plan.executor.load_format != LoadFormat::kDummy;
  return {.model_folder = plan.executor.model_folder,
          .with_weights = with_weights,
          .fingerprint = checkpoint_fingerprint(plan.executor.model_folder, with_weights),
          .timeout = Seconds(options.worker_timeout_s)};
}

void serve(const ServeOptions& options, const ServerTask& task) {
  const StopSignals signals;
  std::optional<Server> server;
  {
    // A download cannot be interrupted, but resumes, and nothing needs cleaning up yet.
    const std::stop_callback exit_now(signals.token(),
                                      [&] { std::_Exit(task ? EXIT_FAILURE : EXIT_SUCCESS); });
    server.emplace(options);
  }
  if (!server->start(signals.token())) {
    if (task) throw std::runtime_error("interrupted before the server was ready");
    return;
  }
  if (task) return run_task(server, task, signals.token());
  server->serve_until(signals.token());
  server->drain(signals.token());
}

}  // namespace weft
