// The warning for a server that other machines can reach, and that asks nothing of its clients.
#pragma once

#include <string>

namespace weft {

// Says nothing of a host that does not resolve, since listening there fails.
void warn_unless_loopback(const std::string& host);

}  // namespace weft
