// `weft status`: what a server runs, and how busy it is.
#pragma once

#include <iosfwd>

namespace weft {

class Client;

struct StatusOptions {
  bool json = false;
};

void run_status(const Client& client, const StatusOptions& options, std::ostream& out);

}  // namespace weft
