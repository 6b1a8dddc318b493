// `weft serve`: a front-end and its workers, from start-up to shutdown.
#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "weft/engine/executor/options.h"
#include "weft/engine/hub/hub.h"
#include "weft/server/fleet/replica_plan.h"
#include "weft/server/fleet/restart_budget.h"
#include "weft/server/launcher/placement.h"
#include "weft/server/rpc/api_server.h"
#include "weft/server/rpc/worker_port.h"

namespace weft {

struct ServeOptions {
  ModelSource model{};
  std::string quantization = "auto";  // As typed: one for `executor`, or the checkpoint's method.
  std::vector<std::string> served_model_names{};  // Answers bear the first.
  std::string chat_template{};  // A template or its file, in place of the checkpoint's.
  ChatFormatOptions chat_format{};
  ApiOptions api{};
  std::optional<int> http_port = 8000;  // On api.host. 0 picks a free one; empty is no HTTP.
  FrontendOptions frontend{};
  PlacementOptions placement{};
  // Its folder and the three limits below are filled in at start-up.
  ExecutorOptions executor{};
  std::optional<int> max_num_seqs{};
  std::optional<int> max_model_len{};
  std::optional<int> max_num_batched_tokens{};
  KvBudget kv_budget{};
  bool prefix_caching = true;
  std::string cache_root{};

  RestartOptions restarts{};
  double worker_timeout_s = 30;
  double shutdown_timeout_s = 30;
  std::optional<int> worker_port{};  // On api.host. If set, workers join, and none is started.
  std::string join_token{};
  double rejoin_timeout_s = 60;
};

// All that can be known of a replica, and refused, before a worker starts. Downloads the model if
// need be.
ReplicaPlan plan_replica(const ServeOptions& options);
// For the workers that this process starts.
WorkerTerms terms_for(const ReplicaPlan& plan, const ServeOptions& options);

// `ended` tells a task that waits for something else that the server has ended.
using ServerTask = std::function<void(const std::string& address, const std::stop_token& ended)>;

// Serves until SIGINT or SIGTERM and then drains or, given a task, until that returns. Throws if
// the server or the task fails. No worker is left either way.
void serve(const ServeOptions& options, const ServerTask& task = nullptr);

}  // namespace weft
