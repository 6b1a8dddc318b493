// What the user asked `weft` to do: flags first, then WEFT_* variables, then the --config file.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>

#include "weft/client/commands/bench_latency.h"
#include "weft/client/commands/generate.h"
#include "weft/client/commands/status.h"
#include "weft/server/commands/bench_overlap.h"
#include "weft/server/commands/serve.h"

namespace weft {

// --help or --version.
struct PrintCommand {
  std::string text;
};

struct WorkerCommand {
  std::string join{};
  std::optional<int> rank{};
  PlacementOptions placement{};  // Of this one rank.
};

struct ClientCommand {
  std::variant<std::string, ServeOptions> server;  // An address, or a private server to start.
  std::variant<GenerateOptions, StatusOptions, LatencyOptions> action;
};

struct CommandLine {
  std::variant<PrintCommand, ServeOptions, WorkerCommand, ClientCommand, OverlapBenchOptions>
      command;
  std::string log_level = "info";
};

// Takes main's arguments. Throws std::invalid_argument if they are wrong.
CommandLine parse_command_line(std::span<const char* const> arguments);

}  // namespace weft
