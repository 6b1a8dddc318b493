// What a gRPC server shows its clients and asks of them. A client's side is in
// weft/client/channel.h.
#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <functional>
#include <memory>
#include <optional>

#include "weft/server/common/tls.h"

namespace weft {

// Plain text without `tls`.
std::shared_ptr<grpc::ServerCredentials> server_credentials(const std::optional<ServerTls>& tls);

// Returns what an Acceptor calls to hand the server a socket, which then has those credentials.
// Call that only while the server runs.
std::function<void(int)> add_socket_entrance(grpc::ServerBuilder& builder,
                                             const std::optional<ServerTls>& tls);

}  // namespace weft
