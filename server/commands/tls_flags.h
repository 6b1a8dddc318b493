// The flags for TLS: a server's, spelled as vLLM's are, and a client's.
#pragma once

#include <optional>
#include <string>

#include "weft/client/tls.h"
#include "weft/server/common/tls.h"

namespace weft {

class Flags;

// A client's own certificate has other flags than a server's, so that both can take theirs from
// one set of variables.
struct ClientTlsFlags {
  bool tls = false;  // Each of the others implies it.
  std::string ca_certs{};
  std::string certfile{};
  std::string keyfile{};
  std::string server_name{};
};

void add_server_tls_flags(const Flags& add, ServerTlsFiles& files);
void add_client_tls_flags(const Flags& add, ClientTlsFlags& flags);

// Empty if `flags` does not ask for TLS. Throws as read_server_tls() does.
std::optional<ClientTls> read_client_tls(const ClientTlsFlags& flags);

}  // namespace weft
