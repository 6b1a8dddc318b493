#include "weft/server/common/tls.h"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <vector>

namespace weft {
namespace {

using Bio = std::unique_ptr<BIO, int (*)(BIO*)>;
using Certificate = std::unique_ptr<X509, void (*)(X509*)>;
using Key = std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)>;

// The bundle of all public authorities has about 200 KiB.
constexpr std::size_t kMaxFileBytes = 4 << 20;
// Of TLS 1.2: those with forward secrecy and authenticated encryption, as all of 1.3 are.
constexpr const char* kCiphers = "ECDHE+AESGCM:ECDHE+CHACHA20";
constexpr std::chrono::minutes kWarningPause{1};

// Also empties OpenSSL's queue of errors.
std::string take_cause() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "OpenSSL gives no reason";
}

void check(bool succeeded) {
  if (!succeeded) throw std::runtime_error(take_cause());
}

// Runs `read`, and blames the file for what it throws.
template <typename Read>
auto blaming(const PemFile& file, Read read) {
  try {
    return read();
  } catch (const std::runtime_error& error) {
    throw std::invalid_argument(fmt::format("{} {}: {}", file.flag, file.path, error.what()));
  }
}

std::string content_of(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  if (!file) throw std::runtime_error(std::strerror(errno));
  std::string content(kMaxFileBytes + 1, '\0');
  content.resize(std::fread(content.data(), 1, content.size(), file.get()));
  if (std::ferror(file.get()) != 0) throw std::runtime_error(std::strerror(errno));
  if (content.size() > kMaxFileBytes) throw std::runtime_error("it is larger than 4 MiB");
  return content;
}

Bio reader_of(const std::string& text) {
  Bio reader(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  check(reader != nullptr);
  return reader;
}

template <typename Write>
std::string written_by(Write write) {
  const Bio writer(BIO_new(BIO_s_mem()), BIO_free);
  check(writer && write(writer.get()) == 1);
  char* text = nullptr;
  const long size = BIO_get_mem_data(writer.get(), &text);
  return {text, text + size};
}

// Without this, OpenSSL would wait for a password from the terminal.
int refuse_password(char* /*password*/, int /*size*/, int /*writing*/, void* asked) {
  if (asked != nullptr) *static_cast<bool*>(asked) = true;
  return -1;
}

std::vector<Certificate> parse_certificates(const std::string& pem) {
  const Bio reader = reader_of(pem);
  std::vector<Certificate> certificates;
  while (X509* one = PEM_read_bio_X509(reader.get(), nullptr, refuse_password, nullptr)) {
    certificates.emplace_back(one, X509_free);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    throw std::runtime_error(
        fmt::format("its certificate {} is damaged: {}", certificates.size() + 1, take_cause()));
  }
  ERR_clear_error();
  if (certificates.empty()) throw std::runtime_error("it holds no certificate in PEM format");
  return certificates;
}

Key parse_key(const std::string& pem) {
  bool encrypted = false;
  Key key(PEM_read_bio_PrivateKey(reader_of(pem).get(), nullptr, refuse_password, &encrypted),
          EVP_PKEY_free);
  ERR_clear_error();
  if (key) return key;
  throw std::runtime_error(
      encrypted ? "the key is encrypted\n  `openssl pkey -in FILE` writes it without a password"
                : "it holds no private key in PEM format");
}

// Written anew, so that gRPC and libcurl get only what has been checked.
std::string pem_of(const std::vector<Certificate>& certificates) {
  std::string pem;
  for (const Certificate& one : certificates) {
    pem += written_by([&](BIO* writer) { return PEM_write_bio_X509(writer, one.get()); });
  }
  return pem;
}

std::string pem_of(const Key& key) {
  return written_by([&](BIO* writer) {
    return PEM_write_bio_PrivateKey(writer, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

// Fails for what OpenSSL finds too weak, such as a short key.
TlsContext context_for(const Identity& identity) {
  TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  check(context != nullptr);
  const std::vector<Certificate> chain = parse_certificates(identity.chain);
  check(SSL_CTX_use_certificate(context.get(), chain.front().get()) == 1);
  for (std::size_t i = 1; i < chain.size(); ++i) {
    check(SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) == 1);
  }
  check(SSL_CTX_use_PrivateKey(context.get(), parse_key(identity.key).get()) == 1);
  return context;
}

void ask_for_certificates(SSL_CTX* context, const ServerTls& tls) {
  for (const Certificate& authority : parse_certificates(tls.client_authorities)) {
    check(X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get()) == 1);
    check(SSL_CTX_add_client_CA(context, authority.get()) == 1);
  }
  const bool required = tls.client_certs == ClientCerts::kRequired;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | (required ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
                     nullptr);
  // Without a name, OpenSSL fails the handshake of a client that resumes its session.
  constexpr unsigned char kName[] = "weft";
  check(SSL_CTX_set_session_id_context(context, kName, sizeof kName) == 1);
}

}  // namespace

std::string read_certificates(const PemFile& file) {
  return blaming(file, [&] { return pem_of(parse_certificates(content_of(file.path))); });
}

Identity read_identity(const PemFile& chain, const PemFile& key) {
  const std::string content = blaming(chain, [&] { return content_of(chain.path); });
  const auto certificates = blaming(chain, [&] { return parse_certificates(content); });
  const std::string key_pem = blaming(key.path.empty() ? chain : key, [&] {
    const Key parsed = parse_key(key.path.empty() ? content : content_of(key.path));
    if (X509_check_private_key(certificates.front().get(), parsed.get()) == 1)
      return pem_of(parsed);
    ERR_clear_error();
    throw std::runtime_error("the key is not that of the first certificate in " + chain.path);
  });
  return blaming(chain, [&] {
    Identity identity{.chain = pem_of(certificates), .key = key_pem};
    context_for(identity);
    return identity;
  });
}

std::optional<ServerTls> read_server_tls(const ServerTlsFiles& files) {
  if (files.cert_reqs != ClientCerts::kNone && files.ca_certs.empty()) {
    throw std::invalid_argument("--ssl-cert-reqs needs --ssl-ca-certs, to check clients against");
  }
  if (files.certfile.empty()) {
    if (!files.keyfile.empty()) throw std::invalid_argument("--ssl-keyfile needs --ssl-certfile");
    if (!files.ca_certs.empty()) throw std::invalid_argument("--ssl-ca-certs needs --ssl-certfile");
    return std::nullopt;
  }
  ServerTls tls{.identity = read_identity({"--ssl-certfile", files.certfile},
                                          {"--ssl-keyfile", files.keyfile}),
                .client_certs = files.cert_reqs};
  if (!files.ca_certs.empty()) {
    tls.client_authorities = read_certificates({"--ssl-ca-certs", files.ca_certs});
  }
  return tls;
}

TlsContext make_server_context(const ServerTls& tls) {
  TlsContext context = context_for(tls.identity);
  if (SSL_CTX_get_min_proto_version(context.get()) < TLS1_2_VERSION) {
    check(SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION) == 1);
  }
  check(SSL_CTX_set_cipher_list(context.get(), kCiphers) == 1);
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
  // Clients resume by tickets, which take none of the server's memory.
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  if (tls.client_certs != ClientCerts::kNone) ask_for_certificates(context.get(), tls);
  return context;
}

void log_failed_handshake(std::string_view api, std::string_view cause) {
  using Clock = std::chrono::steady_clock;
  static std::atomic<Clock::time_point> next_warning = Clock::time_point::min();
  const Clock::time_point now = Clock::now();
  Clock::time_point due = next_warning;
  const bool warns = now >= due && next_warning.compare_exchange_strong(due, now + kWarningPause);
  spdlog::log(warns ? spdlog::level::warn : spdlog::level::debug,
              "a TLS handshake for {} failed: {}", api, cause);
}

}  // namespace weft
