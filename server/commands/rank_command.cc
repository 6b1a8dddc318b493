#include "weft/server/commands/rank_command.h"

#include <cstdlib>
#include <utility>

#include "weft/server/launcher/supervisor.h"

namespace weft {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

void run_rank(const RankCommand& command, std::function<RankDevice()> open_device) {
  DialOptions frontend;
  if (!command.join.empty()) {
    show_life();
    frontend = {command.join, variable(kTokenVariable), read_client_tls(command.tls)};
  }
  run_worker({.frontend = frontend,
              .model_folder = command.model_folder,
              .ranks_on_device = command.ranks_on_device,
              .lineage = variable(kLineageVariable),
              .open_device = std::move(open_device)});
}

}  // namespace weft
