// The keys and certificates of TLS: read from their files once, and checked as they are read.
#pragma once

#include <openssl/types.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

// For a client to complete its handshake.
inline constexpr std::chrono::milliseconds kHandshakeLimit = std::chrono::seconds(10);

// In the order of --ssl-cert-reqs 0, 1 and 2. One that is optional is checked if it is sent.
enum class ClientCerts : std::uint8_t { kNone, kOptional, kRequired };

struct ServerTlsFiles {
  std::string certfile{};
  std::string keyfile{};  // If empty, the key is in `certfile`.
  std::string ca_certs{};
  ClientCerts cert_reqs = ClientCerts::kNone;
};

// Both as PEM text.
struct Identity {
  std::string chain{};  // The owner's certificate first.
  std::string key{};
};

struct ServerTls {
  Identity identity{};
  std::string client_authorities{};  // As PEM text.
  ClientCerts client_certs = ClientCerts::kNone;
};

// A file, and the flag that named it.
struct PemFile {
  const char* flag;
  std::string path;
};

// These three throw std::invalid_argument with the flag, the file and the cause.
std::string read_certificates(const PemFile& file);
Identity read_identity(const PemFile& chain, const PemFile& key);
// Empty if `files` does not ask for TLS.
std::optional<ServerTls> read_server_tls(const ServerTlsFiles& files);

using TlsContext = std::shared_ptr<SSL_CTX>;

// For TLS 1.2 and later.
TlsContext make_server_context(const ServerTls& tls);

// Anyone can make a handshake fail, so only one in a minute is a warning. The rest are for `debug`.
void log_failed_handshake(std::string_view api, std::string_view cause);

}  // namespace weft
