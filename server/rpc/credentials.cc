#include "weft/server/rpc/credentials.h"

namespace weft {
namespace {

grpc_ssl_client_certificate_request_type request_for(ClientCerts wanted) {
  if (wanted == ClientCerts::kNone) return GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE;
  if (wanted == ClientCerts::kOptional) return GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY;
  return GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
}

}  // namespace

// gRPC itself refuses versions before TLS 1.2.
std::shared_ptr<grpc::ServerCredentials> server_credentials(const std::optional<ServerTls>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(request_for(tls->client_certs));
  options.pem_root_certs = tls->client_authorities;
  options.pem_key_cert_pairs = {{tls->identity.key, tls->identity.chain}};
  return grpc::SslServerCredentials(options);
}

std::function<void(int)> add_socket_entrance(grpc::ServerBuilder& builder,
                                             const std::optional<ServerTls>& tls) {
  using Entrance = grpc::experimental::ExternalConnectionAcceptor;
  if (tls) {
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                               static_cast<int>(kHandshakeLimit.count()));
  }
  const std::shared_ptr<Entrance> entrance = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      server_credentials(tls));
  return [entrance](int socket) {
    Entrance::NewConnectionParameters connection;
    connection.fd = socket;
    entrance->HandleNewConnection(&connection);
  };
}

}  // namespace weft
