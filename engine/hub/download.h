// Brings one file into the cache, whole and checked.
#pragma once

#include <string>

#include "weft/engine/hub/cache.h"
#include "weft/engine/hub/remote.h"
#include "weft/engine/hub/settings.h"

namespace weft::hub {

// Puts `name` into the commit's snapshot, unless it is there. Resumes an earlier download, waits
// for one that another process is making, and tries again where a connection breaks.
void download(const Remote& remote, const Cache& cache, const std::string& commit,
              const std::string& name, const Settings& settings);

}  // namespace weft::hub
