// `weft serve`: a front-end and the workers that it starts, from start-up to shutdown.
#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "weft/engine/executor/options.h"
#include "weft/engine/hub/hub.h"
#include "weft/server/launcher/placement.h"
#include "weft/server/rpc/api_server.h"

namespace weft {

struct ServeOptions {
  ModelSource model{};
  std::string quantization = "auto";  // As typed: one for `executor`, or the checkpoint's method.
  std::vector<std::string> served_model_names{};  // Answers bear the first.
  std::string chat_template{};  // A template or its file, in place of the checkpoint's.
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
};

// `ended` tells a task that waits for something else that the server has ended.
using ServerTask = std::function<void(const std::string& address, const std::stop_token& ended)>;

// Serves until SIGINT or SIGTERM or, given a task, until that returns. Throws if the server or the
// task fails. No worker is left either way. Call it on the main thread.
void serve(const ServeOptions& options, const ServerTask& task = nullptr);

}  // namespace weft
