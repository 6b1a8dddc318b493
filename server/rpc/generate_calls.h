// The server's side of one Generate or GenerateStream call.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <chrono>

#include "weft/server/frontend/frontend.h"
#include "weft/v1/inference.pb.h"

namespace weft {

using AnswerStream = grpc::ServerWriteReactor<v1::GenerateResponse>;

grpc::Status status_of(const RequestError& error);
// Frontend::check_key, for the call's metadata.
std::optional<RequestError> check_key(const grpc::CallbackServerContext& context,
                                      const Frontend& frontend);

// Each returns a reactor that owns itself until the call is done.
grpc::ServerUnaryReactor* start_unary_call(Frontend& frontend, const v1::GenerateRequest& request,
                                           grpc::CallbackServerContext& context,
                                           v1::GenerateResponse& response);
// A client that takes no message for `stall_limit` has its call cancelled.
AnswerStream* start_streaming_call(Frontend& frontend, const v1::GenerateRequest& request,
                                   grpc::CallbackServerContext& context,
                                   std::chrono::milliseconds stall_limit);
AnswerStream* refuse_streaming_call(const grpc::Status& status);

}  // namespace weft
