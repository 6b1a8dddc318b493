#include "weft/server/commands/rank_command.h"

#include <cstdlib>
#include <utility>

#include "weft/server/launcher/supervisor.h"

namespace weft {

void run_rank(const RankCommand& command, std::function<RankDevice()> open_device) {
  DialOptions frontend;
  if (!command.join.empty()) {
    show_life();
    const char* token = std::getenv(kTokenVariable);
    frontend = {command.join, token != nullptr ? token : "", read_client_tls(command.tls)};
  }
  run_worker({.frontend = frontend,
              .model_folder = command.model_folder,
              .ranks_on_device = command.ranks_on_device,
              .open_device = std::move(open_device)});
}

}  // namespace weft
