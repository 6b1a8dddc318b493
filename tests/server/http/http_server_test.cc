// What a live server cannot be made to show on demand: states of readiness, and stalled clients.
#include "weft/server/http/http_server.h"

#include <gmock/gmock.h>

#include "raw_client.h"
#include "weft/tests/server/fake_replica.h"

namespace weft::test {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using namespace std::chrono_literals;

const std::string short_request = post("/v1/completions", R"({"prompt": "ABC", "max_tokens": 2})");
// Its answer is megabytes long.
const std::string long_stream =
    post("/v1/completions",
         R"({"prompt": "ABC", "max_tokens": 4000, "n": 3, "logprobs": 20, "stream": true})");

Reply ask(const HttpServer& server, std::string_view request) {
  return RawClient(server.address()).ask(request);
}

TEST(HttpServer, ServesOnlyBetweenOpenAndClose) {
  FakeReplica fake;
  HttpServer server({.port = 0});
  const auto expect_all = [&](int status) {
    for (const auto& request :
         {get("/health"), get("/metrics"), get("/v1/models"), short_request}) {
      EXPECT_EQ(ask(server, request).status, status) << request;
    }
  };
  expect_all(503);
  server.open(fake.frontend);
  expect_all(200);
  server.close();
  expect_all(503);
}

TEST(HttpServer, ALostReplicaEndsStreamsWithAnErrorEventAndFailsHealth) {
  FakeReplica fake;
  fake.second_rank = FakeReplica::Rank::kSilent;
  HttpServer server({.port = 0});
  server.open(fake.frontend);
  RawClient client(server.address());
  EXPECT_EQ(client.send(long_stream).read_head().status, 200);
  fake.give_up("rank 1 is lost");
  EXPECT_THAT(client.read_chunk(),
              testing::AllOf(testing::StartsWith(R"(data: {"error":{"message":)"),
                             HasSubstr("rank 1 is lost"), EndsWith("}}\n\ndata: [DONE]\n\n")));
  EXPECT_EQ(client.read_chunk(), "");
  EXPECT_EQ(client.ask(get("/health")).status, 503);
  EXPECT_EQ(client.ask(short_request).status, 503);
}

TEST(HttpServer, AClientThatPausesHoldsUpNoOneAndLosesNothing) {
  FakeReplica fake;
  HttpServer server({.port = 0});
  server.open(fake.frontend);
  RawClient paused(server.address());
  paused.send(long_stream).read_head();
  EXPECT_EQ(ask(server, short_request).status, 200);
  ASSERT_TRUE(eventually([&] { return fake.frontend.status().open_requests == 0; }));

  std::string events;
  for (std::string chunk; !(chunk = paused.read_chunk()).empty();) events += chunk;
  std::size_t tokens = 0;
  for (std::size_t at = 0; (at = events.find("text_offset", at + 1)) != std::string::npos;) {
    const std::string_view offsets(&events[at], events.find(']', at) - at);
    if (!offsets.ends_with('[')) tokens += 1 + std::ranges::count(offsets, ',');
  }
  EXPECT_EQ(tokens, 3 * 4000);
  EXPECT_TRUE(events.ends_with("data: [DONE]\n\n"));
}

TEST(HttpServer, AClientThatStopsReadingIsDropped) {
  FakeReplica fake;
  // A second connection is served only once the first is gone.
  HttpServer server({.port = 0, .limits = {.connections = 1, .stall = 100ms}});
  server.open(fake.frontend);
  RawClient stalled(server.address());
  stalled.send(long_stream).read_head();
  EXPECT_TRUE(eventually([&] { return ask(server, short_request).status == 200; }));
  EXPECT_EQ(stalled.read_until_closed().find("[DONE]"), std::string::npos);
  EXPECT_TRUE(eventually([&] { return fake.is_idle(); }));
}

TEST(HttpServer, ShuttingDownCancelsOpenRequests) {
  FakeReplica fake;
  fake.second_rank = FakeReplica::Rank::kSilent;
  HttpServer server({.port = 0});
  server.open(fake.frontend);
  RawClient client(server.address());
  client.send(long_stream).read_head();
  EXPECT_EQ(fake.frontend.status().open_requests, 3);
  server.shut_down();
  EXPECT_EQ(client.read_until_closed(), "");
  EXPECT_TRUE(eventually([&] { return fake.frontend.status().open_requests == 0; }));
}

}  // namespace
}  // namespace weft::test
