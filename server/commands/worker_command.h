// `weft worker`: keeps a rank on each of its devices for a front-end elsewhere.
#pragma once

#include <string>

#include "weft/engine/hub/hub.h"
#include "weft/server/commands/tls_flags.h"
#include "weft/server/launcher/placement.h"

namespace weft {

struct WorkerCommand {
  std::string join{};  // HOST:PORT.
  std::string join_token{};
  ClientTlsFlags tls{};
  ModelSource model{};  // Without a name, it is in the same folder as at the front-end.
  PlacementOptions placement{};
  double worker_timeout_s = 30;
};

// Returns at SIGINT or SIGTERM. Throws once the front-end turns all of its ranks away.
void run_worker_command(const WorkerCommand& command);

}  // namespace weft
