// What a gRPC address says about where its server is.
#pragma once

#include <string_view>

namespace weft {

// Whether it names a Unix socket or this machine's loopback, which no proxy could reach.
bool is_local_address(std::string_view address);

}  // namespace weft
