#include "weft/server/commands/worker_command.h"

#include <fmt/core.h>

#include <cstdlib>
#include <random>
#include <utility>

#include "weft/server/commands/rank_command.h"
#include "weft/server/launcher/stop_signals.h"
#include "weft/server/launcher/supervisor.h"

namespace weft {
namespace {

// The token is not among them, since every user can read a command line.
std::vector<std::string> arguments_for_ranks(const WorkerCommand& command) {
  std::vector<std::string> arguments = {"--join", command.join};
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) arguments.insert(arguments.end(), {flag, value});
  };
  if (!command.model.name.empty()) {
    add("--model", std::filesystem::absolute(locate_model(command.model)));
  }
  if (read_client_tls(command.tls)) arguments.emplace_back("--tls");
  add("--ssl-ca-certs", command.tls.ca_certs);
  add("--ssl-server-name", command.tls.server_name);
  add("--ssl-client-certfile", command.tls.certfile);
  add("--ssl-client-keyfile", command.tls.keyfile);
  return arguments;
}

std::vector<Program> rank_programs(const WorkerCommand& command) {
  const Placement placement =
      place_ranks(command.placement, inspect_machine(command.placement.device));
  const std::vector<std::string> arguments = arguments_for_ranks(command);
  std::random_device random;
  std::vector<Program> programs;
  for (int rank = 0; rank < placement.ranks; ++rank) {
    Program& program = programs.emplace_back(rank_program(placement, rank));
    program.arguments.insert(program.arguments.end(), arguments.begin(), arguments.end());
    program.environment.push_back(std::string(kTokenVariable) + "=" + command.join_token);
    program.environment.push_back(
        fmt::format("{}={:x}-{:x}", kLineageVariable, random(), random()));
  }
  return programs;
}

}  // namespace

void run_worker_command(const WorkerCommand& command) {
  const StopSignals signals;
  const std::vector<Program> programs = [&] {
    // A download cannot be interrupted, but resumes.
    const std::stop_callback exit_now(signals.token(), [] { std::_Exit(EXIT_SUCCESS); });
    return rank_programs(command);
  }();
  if (!supervise(programs, std::chrono::duration<double>(command.worker_timeout_s),
                 signals.token())) {
    throw std::runtime_error("the front-end at " + command.join + " has turned this worker away");
  }
}

}  // namespace weft
