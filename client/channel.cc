#include "weft/client/channel.h"

#include <grpcpp/create_channel.h>

#include <algorithm>
#include <stdexcept>

#include "weft/client/address.h"

namespace weft {

std::shared_ptr<grpc::ChannelCredentials> channel_credentials(const std::optional<ClientTls>& tls,
                                                              grpc::ChannelArguments& arguments) {
  if (!tls) return grpc::InsecureChannelCredentials();
  // gRPC aborts the program for a key alone.
  if (tls->certificate.empty() != tls->key.empty()) {
    throw std::invalid_argument("a client's certificate and its key must be given together");
  }
  if (!tls->server_name.empty()) arguments.SetSslTargetNameOverride(tls->server_name);
  return grpc::SslCredentials({.pem_root_certs = tls->ca_certs,
                               .pem_private_key = tls->key,
                               .pem_cert_chain = tls->certificate});
}

std::shared_ptr<grpc::Channel> open_channel(const std::string& address,
                                            const std::optional<ClientTls>& tls) {
  grpc::ChannelArguments arguments;
  // A long answer with log-probabilities exceeds the default of 4 MiB.
  arguments.SetMaxReceiveMessageSize(-1);
  // Otherwise a new client would inherit the reconnection back-off of an earlier one.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (is_local_address(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto credentials = channel_credentials(tls, arguments);
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

void add_metadata(grpc::ClientContext& context, const std::string& api_key,
                  const std::string& request_id) {
  // gRPC aborts the program for any other character.
  if (!std::ranges::all_of(api_key + request_id, [](char c) { return c >= ' ' && c <= '~'; })) {
    throw std::invalid_argument("an API key and a request id must be printable ASCII");
  }
  if (!api_key.empty()) context.AddMetadata("authorization", "Bearer " + api_key);
  if (!request_id.empty()) context.AddMetadata("x-request-id", request_id);
}

std::string advice_on_connection(const std::string& message, const std::optional<ClientTls>& tls) {
  const auto says = [&](const char* words) { return message.find(words) != std::string::npos; };
  if (says("certificate verify failed")) {
    return "the server's certificate is out of date, or not from an authority in --ssl-ca-certs";
  }
  if (says("is not in peer certificate")) {
    return "use a name that the server's certificate bears, in the address or as --ssl-server-name";
  }
  if (says("wrong version number")) return "the server does not use TLS on this port";
  if (says("ALPN")) return "the server does not speak gRPC on this port";
  // A gRPC server gives no reason when it ends a handshake.
  if (says("Socket closed") || says("Connection reset") || says("Broken pipe") ||
      says("andshake") || says("TSI_") || says("Failed to send")) {
    if (!tls) return "the server hung up; if it uses TLS, add --tls or --ssl-ca-certs";
    return tls->certificate.empty()
               ? "the server hung up; it may use no TLS, or need --ssl-client-certfile"
               : "the server hung up; it may use no TLS, or not trust --ssl-client-certfile";
  }
  return "check the address, and that `weft serve` is running there";
}

std::string explain_failure(const grpc::Status& status, grpc::Channel& channel,
                            const std::string& address, const std::optional<ClientTls>& tls) {
  if (status.error_code() == grpc::UNIMPLEMENTED) {
    return "the server at " + address + " does not offer this call of weft.v1.Inference";
  }
  if (status.error_code() == grpc::UNAUTHENTICATED) {
    return "the server at " + address + " needs one of the keys of its --api-key";
  }
  if (status.error_code() != grpc::UNAVAILABLE) return status.error_message();
  if (channel.GetState(false) == GRPC_CHANNEL_READY) {
    return "the server at " + address + " is unavailable: " + status.error_message();
  }
  return "cannot reach a server at " + address + ": " + status.error_message() + "\n  " +
         advice_on_connection(status.error_message(), tls);
}

}  // namespace weft
