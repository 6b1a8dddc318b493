// The gRPC connection to a server, and the wording of its failures.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>
#include <grpcpp/support/status.h>

#include <memory>
#include <optional>
#include <string>

#include "weft/client/tls.h"

namespace weft {

// Plain text without `tls`. Adds the server's name to `arguments`, which are for the same channel.
// Throws std::invalid_argument for a certificate without its key, or the reverse.
std::shared_ptr<grpc::ChannelCredentials> channel_credentials(const std::optional<ClientTls>& tls,
                                                              grpc::ChannelArguments& arguments);

std::shared_ptr<grpc::Channel> open_channel(const std::string& address,
                                            const std::optional<ClientTls>& tls = {});

// Leaves out those that are empty. Throws std::invalid_argument unless both are printable ASCII.
void add_metadata(grpc::ClientContext& context, const std::string& api_key,
                  const std::string& request_id = "");

// What to do about a connection that failed with gRPC's `message`.
std::string advice_on_connection(const std::string& message, const std::optional<ClientTls>& tls);

// The cause of a call that failed on `channel`, for a user.
std::string explain_failure(const grpc::Status& status, grpc::Channel& channel,
                            const std::string& address, const std::optional<ClientTls>& tls = {});

}  // namespace weft
