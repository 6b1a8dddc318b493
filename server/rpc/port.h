// TCP addresses to listen on.
#pragma once

#include <string>

namespace weft {

// HOST:PORT, with an IPv6 host in brackets.
std::string join_host_port(const std::string& host, int port);

// Throws, naming the cause, unless the port can be bound on every address of the host. gRPC gives
// no reason for a failure, and is content with one address of several.
void check_can_listen(const std::string& host, int port);

}  // namespace weft
