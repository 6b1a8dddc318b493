// How a client checks its server, and proves who it is, over TLS.
#pragma once

#include <string>

namespace weft {

// Certificates and the key are PEM text, not the names of files.
struct ClientTls {
  std::string ca_certs{};  // The authorities to trust. If empty, those of the system.
  // For a server that asks for a client's certificate.
  std::string certificate{};
  std::string key{};
  // Over gRPC, the name that the server's certificate must bear. If empty, the address's host.
  std::string server_name{};
};

}  // namespace weft
