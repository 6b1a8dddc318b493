// Load for weft.v1.Inference: prompts of random token ids, streamed over one connection.
#pragma once

#include <memory>
#include <string>

#include "weft/client/load/target.h"

namespace weft::load {

// Throws std::runtime_error unless a server is ready there, with the model that `options` names.
std::unique_ptr<Target> open_grpc_target(const std::string& address, const RequestOptions& options);

}  // namespace weft::load
