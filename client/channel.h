// The gRPC connection to a server, and the wording of its failures.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/support/status.h>

#include <memory>
#include <string>

namespace weft {

std::shared_ptr<grpc::Channel> open_channel(const std::string& address);

// Leaves out those that are empty. Throws std::invalid_argument unless both are printable ASCII.
void add_metadata(grpc::ClientContext& context, const std::string& api_key,
                  const std::string& request_id = "");

// The cause of a call that failed on `channel`, for a user.
std::string explain_failure(const grpc::Status& status, grpc::Channel& channel,
                            const std::string& address);

}  // namespace weft
