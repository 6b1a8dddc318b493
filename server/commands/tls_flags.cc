#include "weft/server/commands/tls_flags.h"

#include <stdexcept>

#include "weft/server/commands/flags.h"

namespace weft {
namespace {

// An empty name is what a shell makes of a variable that is not set. It must not turn TLS off.
void add_name(const Flags& add, const char* flag, std::string& target, const char* help) {
  add.value(flag, target, help)->check([](const std::string& name) -> std::string {
    return name.empty() ? "the name is empty" : "";
  });
}

}  // namespace

void add_server_tls_flags(const Flags& add, ServerTlsFiles& files) {
  using enum ClientCerts;
  add_name(add, "--ssl-certfile", files.certfile,
           "Turns TLS on: the server's certificate and then its chain, as PEM");
  add_name(add, "--ssl-keyfile", files.keyfile, "Its private key [default: in --ssl-certfile]");
  add_name(add, "--ssl-ca-certs", files.ca_certs, "The authorities of clients' certificates");
  add.choice("--ssl-cert-reqs", files.cert_reqs, {{"0", kNone}, {"1", kOptional}, {"2", kRequired}},
             "A client's certificate is not asked for (0), checked if sent (1) or required (2)");
}

void add_client_tls_flags(const Flags& add, ClientTlsFlags& flags) {
  add.flag("--tls", flags.tls, "Connect with TLS; each of the next four implies it");
  add_name(add, "--ssl-ca-certs", flags.ca_certs,
           "The authorities to trust, as PEM [default: the system's]");
  add_name(add, "--ssl-server-name", flags.server_name,
           "The name in a gRPC server's certificate [default: the address's host]");
  add_name(add, "--ssl-client-certfile", flags.certfile, "For a server that asks for one");
  add_name(add, "--ssl-client-keyfile", flags.keyfile,
           "Its private key [default: in --ssl-client-certfile]");
}

std::optional<ClientTls> read_client_tls(const ClientTlsFlags& flags) {
  if (flags.certfile.empty() && !flags.keyfile.empty()) {
    throw std::invalid_argument("--ssl-client-keyfile needs --ssl-client-certfile");
  }
  if (!flags.tls && flags.ca_certs.empty() && flags.certfile.empty() && flags.server_name.empty()) {
    return std::nullopt;
  }
  ClientTls tls{.server_name = flags.server_name};
  if (!flags.ca_certs.empty()) tls.ca_certs = read_certificates({"--ssl-ca-certs", flags.ca_certs});
  if (!flags.certfile.empty()) {
    const Identity identity = read_identity({"--ssl-client-certfile", flags.certfile},
                                            {"--ssl-client-keyfile", flags.keyfile});
    tls.certificate = identity.chain;
    tls.key = identity.key;
  }
  return tls;
}

}  // namespace weft
