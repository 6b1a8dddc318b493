#include "weft/server/rpc/api_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>

#include "weft/server/common/version.h"
#include "weft/server/rpc/api_messages.h"
#include "weft/server/rpc/credentials.h"
#include "weft/server/rpc/generate_calls.h"
#include "weft/v1/inference.grpc.pb.h"

namespace weft {
namespace {

constexpr std::chrono::seconds kShutdownGrace{1};
// Frees the place of a client that has vanished. One that is still there reconnects when it calls.
constexpr std::chrono::milliseconds kIdleLimit = std::chrono::minutes(10);

grpc::Status not_ready() {
  return {grpc::UNAVAILABLE, "the server is not ready: it is starting its ranks or shutting down"};
}

grpc::ServerUnaryReactor* reply(grpc::CallbackServerContext& context, const grpc::Status& status) {
  grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
  reactor->Finish(status);
  return reactor;
}

}  // namespace

class ApiServer::Service final : public v1::Inference::CallbackService {
 public:
  using Context = grpc::CallbackServerContext;
  using Reactor = grpc::ServerUnaryReactor;

  explicit Service(std::chrono::milliseconds stall_limit) : stall_limit_(stall_limit) {}

  void set_frontend(Frontend* frontend) { frontend_ = frontend; }

  Reactor* Generate(Context* context, const v1::GenerateRequest* request,
                    v1::GenerateResponse* response) override {
    Frontend* frontend = frontend_;
    if (frontend == nullptr) return reply(*context, not_ready());
    return start_unary_call(*frontend, *request, *context, *response);
  }

  AnswerStream* GenerateStream(Context* context, const v1::GenerateRequest* request) override {
    Frontend* frontend = frontend_;
    if (frontend == nullptr) return refuse_streaming_call(not_ready());
    return start_streaming_call(*frontend, *request, *context, stall_limit_);
  }

  Reactor* Tokenize(Context* context, const v1::TokenizeRequest* request,
                    v1::TokenizeResponse* response) override {
    return reply_later(*context, request->ByteSizeLong(), [=](const Frontend& frontend) {
      const std::vector<TokenId> ids = frontend.tokenize(from_api(*request));
      response->mutable_token_ids()->Add(ids.begin(), ids.end());
    });
  }

  Reactor* Detokenize(Context* context, const v1::DetokenizeRequest* request,
                      v1::DetokenizeResponse* response) override {
    const std::size_t bytes = request->token_ids().size() * sizeof(std::int64_t);
    return reply_later(*context, bytes, [=](const Frontend& frontend) {
      refuse_unknown_fields(*request);
      const std::span ids(request->token_ids().data(), request->token_ids().size());
      response->set_text(frontend.detokenize(
          ids, "token_ids", {.skip_special_tokens = request->skip_special_tokens()}));
    });
  }

  Reactor* GetStatus(Context* context, const v1::GetStatusRequest* /*request*/,
                     v1::GetStatusResponse* response) override {
    if (const Frontend* frontend = frontend_) {
      if (const auto error = check_key(*context, *frontend))
        return reply(*context, status_of(*error));
      *response = status_of(*frontend);
    }
    response->set_version(kVersion);
    return reply(*context, grpc::Status::OK);
  }

 private:
  Reactor* reply_later(Context& context, std::size_t input_bytes,
                       std::function<void(const Frontend&)> work) {
    Frontend* frontend = frontend_;
    if (frontend == nullptr) return reply(context, not_ready());
    if (const auto error = check_key(context, *frontend)) return reply(context, status_of(*error));
    Reactor* reactor = context.DefaultReactor();
    const auto refusal =
        frontend->defer(input_bytes, [&context, frontend, reactor, work = std::move(work)] {
          try {
            if (context.IsCancelled()) return reactor->Finish(grpc::Status::CANCELLED);
            work(*frontend);
            reactor->Finish(grpc::Status::OK);
          } catch (const std::exception& error) {
            reactor->Finish(status_of(RequestError::from(error)));
          }
        });
    if (refusal) reactor->Finish(status_of(*refusal));
    return reactor;
  }

  std::chrono::milliseconds stall_limit_;
  std::atomic<Frontend*> frontend_ = nullptr;
};

ApiServer::ApiServer(const ApiOptions& options)
    : service_(std::make_unique<Service>(options.stall_limit)) {
  Listeners listeners = listen_on(options.host, options.port, "--grpc-port");
  address_ = listeners.address;
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, static_cast<int>(kIdleLimit.count()));
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  builder.RegisterService(service_.get());
  const auto adopt = add_socket_entrance(builder, options.tls);
  server_ = builder.BuildAndStart();
  if (!server_) throw std::runtime_error("cannot start the gRPC server");
  close();
  acceptor_.emplace(std::move(listeners.sockets), options.connections, adopt);
}

ApiServer::~ApiServer() {
  shut_down();
}

void ApiServer::open(Frontend& frontend) {
  set_frontend(&frontend);
}

void ApiServer::close() {
  set_frontend(nullptr);
}

void ApiServer::shut_down() {
  if (!server_) return;
  close();
  acceptor_.reset();
  server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  server_.reset();
}

void ApiServer::set_frontend(Frontend* frontend) {
  service_->set_frontend(frontend);
  report_health(frontend != nullptr);
}

void ApiServer::report_health(bool serving) {
  for (const char* name : {"", v1::Inference::service_full_name()}) {
    server_->GetHealthCheckService()->SetServingStatus(name, serving);
  }
}

}  // namespace weft
