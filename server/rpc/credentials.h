// What a gRPC server shows its clients and asks of them. A client's side is in
// weft/client/channel.h.
#pragma once

#include <grpcpp/security/server_credentials.h>

#include <memory>
#include <optional>

#include "weft/server/common/tls.h"

namespace weft {

// Plain text without `tls`.
std::shared_ptr<grpc::ServerCredentials> server_credentials(const std::optional<ServerTls>& tls);

}  // namespace weft
