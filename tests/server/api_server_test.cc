// What a live server cannot be made to show on demand: states of readiness, and stalled clients.
#include "weft/server/rpc/api_server.h"

#include <google/protobuf/empty.pb.h>
#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include "weft/tests/server/fake_replica.h"
#include "weft/tests/support/errors.h"
#include "weft/v1/inference.grpc.pb.h"

namespace weft::test {
namespace {

using std::chrono::milliseconds;

// A client that buffers little, so that the server notices at once when it stops reading.
std::shared_ptr<grpc::Channel> channel_to(const ApiServer& server) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // A connection of its own.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 1024);
  return grpc::CreateCustomChannel(server.address(), grpc::InsecureChannelCredentials(), arguments);
}

std::unique_ptr<v1::Inference::Stub> connect(const ApiServer& server) {
  return v1::Inference::NewStub(channel_to(server));
}

// gRPC ships no stub for its health service. The two stand-in messages have the same encoding.
bool is_healthy(const ApiServer& server) {
  constexpr int kServing = 1;
  const google::protobuf::Empty request;
  google::protobuf::Int32Value response;
  grpc::ClientContext context;
  std::promise<bool> answered;
  grpc::TemplatedGenericStub<google::protobuf::Empty, google::protobuf::Int32Value> stub(
      channel_to(server));
  stub.UnaryCall(&context, "/grpc.health.v1.Health/Check", {}, &request, &response,
                 [&](const grpc::Status& status) { answered.set_value(status.ok()); });
  EXPECT_TRUE(answered.get_future().get());
  return response.value() == kServing;
}

v1::GenerateRequest request_for(int max_tokens) {
  v1::GenerateRequest request;
  request.set_text("ABC");
  request.set_logprobs(20);
  request.mutable_sampling()->set_seed(1);
  request.mutable_stopping()->set_max_tokens(max_tokens);
  return request;
}

grpc::StatusCode generate(v1::Inference::Stub& stub) {
  grpc::ClientContext context;
  v1::GenerateResponse response;
  return stub.Generate(&context, request_for(2), &response).error_code();
}

struct Stream {
  Stream(v1::Inference::Stub& stub, int max_tokens)
      : reader(stub.GenerateStream(&context, request_for(max_tokens))) {}

  grpc::StatusCode read_to_end() {
    for (v1::GenerateResponse message; reader->Read(&message);) text += message.choices(0).text();
    return reader->Finish().error_code();
  }

  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReader<v1::GenerateResponse>> reader;
  std::string text;
};

// With their log-probabilities, far more than the transport buffers.
constexpr int kManyTokens = 3000;

TEST(ApiServer, ServesAndIsHealthyOnlyWhileOpen) {
  FakeReplica fake;
  ApiServer server({.port = 0});
  const auto stub = connect(server);
  EXPECT_EQ(generate(*stub), grpc::UNAVAILABLE);
  EXPECT_EQ(Stream(*stub, 2).read_to_end(), grpc::UNAVAILABLE);
  EXPECT_FALSE(is_healthy(server));
  server.open(fake.frontend);
  EXPECT_TRUE(is_healthy(server));
  EXPECT_EQ(generate(*stub), grpc::OK);
  server.close();
  EXPECT_FALSE(is_healthy(server));
  EXPECT_EQ(generate(*stub), grpc::UNAVAILABLE);
}

TEST(ApiServer, AReaderThatPausesHoldsNoBlocksAndLosesNoText) {
  FakeReplica fake;
  ApiServer server({.port = 0});
  server.open(fake.frontend);
  const auto stub = connect(server);
  Stream paused(*stub, kManyTokens);
  ASSERT_TRUE(eventually([&] { return fake.steps == kManyTokens && fake.is_idle(); }));
  EXPECT_EQ(generate(*stub), grpc::OK);
  EXPECT_EQ(paused.read_to_end(), grpc::OK);
  EXPECT_EQ(paused.text, letters(fake_answer({0, 1, 2}, 1, kManyTokens)));
}

TEST(ApiServer, AReaderThatStallsIsDropped) {
  FakeReplica fake;
  ApiServer server({.port = 0, .stall_limit = milliseconds(20)});
  server.open(fake.frontend);
  const auto stub = connect(server);
  // The client cannot see the drop without reading, so it stalls for longer until it has been.
  milliseconds stall(100);
  EXPECT_TRUE(eventually([&] {
    Stream stalled(*stub, kManyTokens);
    std::this_thread::sleep_for(stall *= 2);
    return stalled.read_to_end() == grpc::CANCELLED;
  }));
}

TEST(ApiServer, APassedDeadlineEndsTheRequest) {
  FakeReplica fake;
  fake.second_rank = FakeReplica::Rank::kSilent;
  ApiServer server({.port = 0});
  server.open(fake.frontend);
  const auto stub = connect(server);
  ASSERT_TRUE(eventually([&] {  // Again, if the deadline passed before the request was scheduled.
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + milliseconds(100));
    v1::GenerateResponse response;
    EXPECT_FALSE(stub->Generate(&context, request_for(9), &response).ok());
    return fake.steps > 0;
  }));
  EXPECT_TRUE(eventually([&] { return fake.replica.status().load.running == 0; }));
}

TEST(ApiServer, RefusesAConnectionPastTheLimitUntilAnotherHasClosed) {
  FakeReplica fake;
  ApiServer server({.port = 0, .connections = 1});
  server.open(fake.frontend);
  auto first = connect(server);
  EXPECT_EQ(generate(*first), grpc::OK);
  EXPECT_EQ(generate(*connect(server)), grpc::UNAVAILABLE);
  EXPECT_EQ(generate(*first), grpc::OK);
  first.reset();
  EXPECT_TRUE(eventually([&] { return generate(*connect(server)) == grpc::OK; }));
}

TEST(ApiServer, RefusesAPortInUse) {
  const ApiServer first({.port = 0});
  const int port = std::stoi(first.address().substr(first.address().rfind(':') + 1));
  EXPECT_THAT(error_of([&] { const ApiServer second({.port = port}); }),
              HasSubstr(first.address() + ": the port is already in use"));
}

}  // namespace
}  // namespace weft::test
