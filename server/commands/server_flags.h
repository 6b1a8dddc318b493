// The flags that describe a model, its ranks and a worker. Several commands share them.
#pragma once

#include "weft/server/commands/flags.h"
#include "weft/server/commands/rank_command.h"
#include "weft/server/commands/serve.h"
#include "weft/server/commands/worker_command.h"

namespace weft {

// Far above real use. They keep a slip of the finger from allocating without end.
inline constexpr int kMaxSeqs = 1 << 16;
inline constexpr int kMaxStepTokens = 1 << 20;
inline constexpr double kMaxTimeoutSeconds = 1e6;

void add_model_flags(const Flags& add, ServeOptions& options, const char* model_flag);
void add_device_flags(const Flags& add, PlacementOptions& placement);
void add_quantization_flags(const Flags& add, ServeOptions& options);
// Those two, and all else about how the ranks run and what they are asked.
void add_engine_flags(const Flags& add, ServeOptions& options);
void add_joining_flags(const Flags& add, ServeOptions& options);
void add_rank_flags(const Flags& add, RankCommand& command);
void add_worker_flags(const Flags& add, WorkerCommand& command);

// These throw std::invalid_argument for flags that cannot go together.
void check_server_options(const ServeOptions& options);
void check_worker_command(const WorkerCommand& command);

}  // namespace weft
