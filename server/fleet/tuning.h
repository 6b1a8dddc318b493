// Runs the tuner on a group of ranks, and remembers what it chose.
#pragma once

#include <filesystem>

#include "weft/engine/overlap/tuner.h"
#include "weft/server/rpc/worker_group.h"

namespace weft {

// For ranks that have loaded their shards and have not started.
Tuning measure_tactics(const ExecutorOptions& executor, Hardware hardware, WorkerGroup& group);

// Measures only if the options leave a choice and the cache lacks one for this model, these devices
// and this version. An empty `cache_root` is the user's cache folder.
Tactics choose_tactics(const ExecutorOptions& executor, Hardware hardware, WorkerGroup& group,
                       const std::filesystem::path& cache_root);

}  // namespace weft
