// What the user asked `weft` to do: flags first, then WEFT_* variables, then the --config file.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "weft/server/commands/bench_overlap.h"
#include "weft/server/commands/client_commands.h"
#include "weft/server/commands/doctor.h"
#include "weft/server/commands/offline.h"
#include "weft/server/commands/rank_command.h"
#include "weft/server/commands/serve.h"
#include "weft/server/commands/worker_command.h"
#include "weft/server/common/log.h"

namespace weft {

// --help or --version.
struct PrintCommand {
  std::string text;
};

struct ClientCommand {
  std::variant<std::string, ServeOptions> server;  // An address, or a private server to start.
  ClientAction action;
  std::string api_key{};
  std::optional<ClientTls> tls{};
};

struct CommandLine {
  std::variant<PrintCommand, ServeOptions, WorkerCommand, ClientCommand, OverlapBenchOptions,
               OfflineCommand, RankCommand, DoctorCommand>
      command;
  LogOptions log{};
  std::vector<std::string_view> secrets{};  // Parts of main's arguments.
};

// Takes main's arguments. Throws std::invalid_argument if they are wrong.
CommandLine parse_command_line(std::span<const char* const> arguments);

}  // namespace weft
