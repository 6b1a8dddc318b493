// The commands that are clients of a server: their own flags, and what runs them.
#pragma once

#include <functional>
#include <iosfwd>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "weft/client/commands/bench_latency.h"
#include "weft/client/commands/bench_serve.h"
#include "weft/client/commands/chat.h"
#include "weft/client/commands/generate.h"
#include "weft/client/commands/status.h"
#include "weft/client/tls.h"

namespace CLI {
class App;
}

namespace weft {

using ClientAction = std::variant<GenerateOptions, ChatCommandOptions, StatusOptions,
                                  LatencyOptions, ServeBenchOptions>;

struct ClientSubcommand {
  CLI::App* app;
  bool takes_model;                      // Whether --model can start a private server for it.
  std::function<ClientAction()> action;  // Once its flags have their values.
};

// Adds the commands, and `bench` to hold some. The caller adds --server and the server's flags.
std::vector<ClientSubcommand> add_client_commands(CLI::App& weft);

// `address` is the server's for gRPC. `stop` ends a wait for the user.
void run_client_action(const ClientAction& action, const std::string& address,
                       const std::string& api_key, const std::optional<ClientTls>& tls,
                       std::ostream& out, const std::stop_token& stop);

}  // namespace weft
