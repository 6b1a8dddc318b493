#include "weft/client/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <stdexcept>

#include "weft/client/address.h"

namespace weft {

std::shared_ptr<grpc::Channel> open_channel(const std::string& address) {
  grpc::ChannelArguments arguments;
  // A long answer with log-probabilities exceeds the default of 4 MiB.
  arguments.SetMaxReceiveMessageSize(-1);
  // Otherwise a new client would inherit the reconnection back-off of an earlier one.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (is_local_address(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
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

std::string explain_failure(const grpc::Status& status, grpc::Channel& channel,
                            const std::string& address) {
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
  return "cannot reach a server at " + address + ": " + status.error_message() +
         "\n  check the address, and that `weft serve` is running there";
}

}  // namespace weft
