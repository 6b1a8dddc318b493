#include "weft/server/worker/dial.h"

#include <fmt/core.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <spdlog/spdlog.h>

#include <thread>
#include <utility>

#include "weft/client/channel.h"
#include "weft/server/common/version.h"
#include "weft/server/launcher/process.h"
#include "weft/server/wire/protocol.h"
#include "weft/wire/worker.grpc.pb.h"

namespace weft {
namespace {

constexpr std::chrono::milliseconds kRetry{500};
constexpr std::chrono::seconds kKnockLimit{10};
// A host that vanishes closes no connection.
constexpr int kKeepaliveMs = 10'000;

std::shared_ptr<grpc::Channel> dial(const DialOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  if (options.address.empty()) {
    return grpc::CreateCustomInsecureChannelFromFd("parent", kParentSocket, arguments);
  }
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // Forgets the last try's back-off.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  const auto credentials = channel_credentials(options.tls, arguments);
  return grpc::CreateCustomChannel("dns:///" + options.address, credentials, arguments);
}

}  // namespace

Door knock(const DialOptions& options) {
  for (std::string last_advice;; std::this_thread::sleep_for(kRetry)) {
    const std::shared_ptr<grpc::Channel> channel = dial(options);
    grpc::ClientContext context;
    add_token(options, context);
    if (!options.address.empty()) {
      context.set_deadline(std::chrono::system_clock::now() + kKnockLimit);
    }
    wire::Terms terms;
    const grpc::Status status = wire::Coordinator::NewStub(channel)->Knock(&context, {}, &terms);
    if (status.ok() && terms.version() == kVersion) {
      return {channel, terms.model_folder(), terms.with_weights()};
    }
    if (status.ok()) {
      throw TurnedAway(
          fmt::format("its version is {}, but the front-end's is {}", kVersion, terms.version()));
    }
    if (status.error_code() == grpc::UNIMPLEMENTED) {
      throw TurnedAway("that is not a port for workers\n  try the front-end's --worker-port");
    }
    if (status.error_code() == grpc::UNAUTHENTICATED || options.address.empty()) {
      throw TurnedAway(status.error_message());
    }
    const std::string advice = advice_on_connection(status.error_message(), options.tls);
    if (advice == std::exchange(last_advice, advice)) continue;
    spdlog::info("waiting for a front-end at {}: {} ({})", options.address, advice,
                 status.error_message());
  }
}

void add_token(const DialOptions& options, grpc::ClientContext& context) {
  if (!options.token.empty()) context.AddMetadata(wire::kTokenKey, options.token);
}

}  // namespace weft
