#include "weft/server/http/transport.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <list>

#include "raw_client.h"
#include "weft/tests/server/fake_replica.h"

namespace weft::test {
namespace {

using http::Head;
using http::Limits;
using testing::HasSubstr;
using testing::Not;
using namespace std::chrono_literals;

struct Held {
  http::HttpRequest request;
  std::shared_ptr<http::Responder> responder;

  bool is_abandoned() const { return responder->abandoned().stop_requested(); }
};

// Echoes each request, but leaves those for /hold to the test.
class EchoServer final : public http::Handler {
 public:
  explicit EchoServer(const Limits& limits = {}, const std::string& host = "127.0.0.1")
      : transport(host, 0, limits, *this) {}

  void handle(http::HttpRequest request, std::shared_ptr<http::Responder> responder) override {
    if (request.path == "/hold") return held_.set_value({std::move(request), std::move(responder)});
    responder->send({.head = Head(), .bytes = request.method + request.path + *request.body});
  }

  http::Piece refusal(int status, const std::string& message) override {
    return {.head = Head{.status = status}, .bytes = message};
  }

  Held held() { return held_.get_future().get(); }
  const std::string& address() const { return transport.address(); }
  Reply ask(std::string_view request) const { return RawClient(address()).ask(request); }

 private:
  std::promise<Held> held_;

 public:
  http::Transport transport;
};

constexpr const char* kChunkedHead = "POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";

TEST(Transport, ServesRequestsInTurnOnOneConnection) {
  EchoServer server;
  RawClient client(server.address());
  EXPECT_EQ(client.ask(get("/a%2Fb%zz%4?query")).body, "GET/a/b%zz%4");
  EXPECT_EQ(client.ask(post("/c", "body") + "\r\n").body, "POST/cbody");
  EXPECT_EQ(client.ask(get("http://host:1/d")).body, "GET/d");
  EXPECT_EQ(client.ask("GET /e HTTP/1.1\r\nConnection: close\r\n\r\n").body, "GET/e");
  EXPECT_EQ(client.read_until_closed(), "");
}

TEST(Transport, ReadsAChunkedBodyThatComesByteByByte) {
  EchoServer server;
  RawClient client(server.address());
  const std::string request =
      kChunkedHead + std::string("2;x=y\r\nbc\r\n1\r\nd\r\n0\r\nT: 1\r\n\r\n");
  for (const char byte : request) {
    client.send({&byte, 1});
    std::this_thread::sleep_for(1ms);
  }
  EXPECT_EQ(client.read().body, "POST/abcd");
  EXPECT_EQ(client.ask(request).body, "POST/abcd");
}

TEST(Transport, InvitesAnExpectedBodyOnlyIfItFits) {
  EchoServer server({.body_bytes = 4});
  RawClient client(server.address());
  EXPECT_EQ(client.send(post_head("/", 4, "Expect: 100-continue\r\n")).read_head().status, 100);
  EXPECT_EQ(client.ask("four").body, "POST/four");
  EXPECT_EQ(client.ask(post_head("/", 5, "Expect: 100-continue\r\n")).status, 413);
}

TEST(Transport, HeadGetsTheLengthWithoutTheBody) {
  EchoServer server;
  RawClient client(server.address());
  EXPECT_THAT(client.send("HEAD /a HTTP/1.1\r\n\r\n").read_head().head, HasSubstr("Length: 5\r\n"));
  EXPECT_THAT(client.ask(get("/b")).head, testing::StartsWith("HTTP/1.1 200 OK\r\n"));
}

TEST(Transport, AStreamForHttp10HasNoChunksAndEndsWithTheConnection) {
  EchoServer server;
  RawClient client(server.address());
  EXPECT_EQ(client.ask("GET /a HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").body, "GET/a");
  client.send("GET /hold HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  const Held held = server.held();
  held.responder->send({.head = Head(), .bytes = "one", .last = false});
  held.responder->send({.bytes = "two"});
  EXPECT_THAT(client.read_head().head, Not(HasSubstr("chunked")));
  EXPECT_EQ(client.read_until_closed(), "onetwo");
}

TEST(Transport, KeepsRequestsThatArriveDuringAStream) {
  EchoServer server;
  RawClient client(server.address());
  client.send(get("/hold") + get("/a"));
  const Held held = server.held();
  held.responder->send({.head = Head(), .last = false});
  client.read_head();
  const std::string large(70'000, 'x');  // More than is read ahead.
  client.send(post("/b", large));
  held.responder->send({.bytes = "one", .last = false});
  EXPECT_EQ(client.read_chunk(), "one");
  held.responder->send({});
  EXPECT_EQ(client.read_chunk(), "");
  EXPECT_EQ(client.read().body, "GET/a");
  EXPECT_EQ(client.read().body, "POST/b" + large);
  EXPECT_FALSE(held.is_abandoned());
}

TEST(Transport, SeesAHangUpWhileItHasNothingToWrite) {
  EchoServer server;
  std::optional<RawClient> client(server.address());
  client->send(get("/hold") + get("/next"));
  const Held held = server.held();
  EXPECT_FALSE(held.is_abandoned());
  client.reset();
  EXPECT_TRUE(eventually([&] { return held.is_abandoned(); }));
}

TEST(Transport, ClosesAConnectionWhoseResponseIsGivenUp) {
  EchoServer server;
  RawClient client(server.address());
  client.send(get("/hold"));
  server.held();
  EXPECT_EQ(client.read_until_closed(), "");
}

TEST(Transport, RefusesWhatIsMalformedOrTooLargeSoThatTheClientCanReadIt) {
  EchoServer server({.body_bytes = 1000});
  // More than the sockets hold, so it is all sent only if the server goes on reading.
  const std::string flood(16 << 20, 'x');
  std::string short_lines;
  while (short_lines.size() < 40'000) short_lines += "X: x\r\n";
  const std::pair<std::string, int> cases[] = {
      {"\x16\x03\x01 a TLS hello\r\n\r\n", 400},
      {"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400},
      {post_head("/", 1, "Content-Length: 2\r\n") + "ab", 400},
      {post_head("/", 1, "Transfer-Encoding: chunked\r\n") + "0\r\n\r\n", 400},
      {kChunkedHead + std::string("zz\r\n"), 400},
      {post("/", flood), 413},
      {kChunkedHead + ("1000000\r\n" + flood), 413},
      {post_head("/", 1, "Content-Encoding: gzip\r\n") + "a", 415},
      {get("/" + flood), 431},
      {post_head("/", 0, "X: " + std::string(40'000, 'x') + "\r\n"), 431},
      {post_head("/", 0, short_lines), 431},
      {kChunkedHead + ("0\r\nTrailer: " + flood), 431},
      {"POST / HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n", 501},
  };
  for (const auto& [request, status] : cases) {
    RawClient client(server.address());
    const Reply reply = client.ask(request);
    EXPECT_EQ(reply.status, status) << request.substr(0, 80) << reply.body;
    EXPECT_EQ(client.read_until_closed(), "");
  }
  EXPECT_EQ(server.ask(post("/", std::string(1000, 'x'))).status, 200);
  EXPECT_EQ(server.ask(get("/" + std::string(32'000, 'x'))).status, 200);
}

TEST(Transport, BoundsTheBodiesOfAllRequestsButTakesSmallOnes) {
  EchoServer server({.buffered_body_bytes = 1000, .free_body_bytes = 10});
  RawClient announcer(server.address());
  announcer.send(post_head("/", 1010, "Expect: 100-continue\r\n")).read_head();
  RawClient first(server.address());
  first.send(post("/hold", std::string(1010, 'x')));
  Held held = server.held();
  EXPECT_EQ(server.ask(post("/", "eleven byte")).status, 503);
  EXPECT_EQ(server.ask(kChunkedHead + std::string("b\r\neleven byte\r\n0\r\n\r\n")).status, 503);
  EXPECT_EQ(server.ask(post("/", "ten bytes.")).status, 200);
  held.request = {};
  EXPECT_EQ(announcer.ask(std::string(1010, 'x')).status, 200);
}

TEST(Transport, AnswersProbesAndRefusesWorkPastTheLimitOnConnections) {
  EchoServer server({.connections = 1});
  std::optional<RawClient> first(server.address());
  EXPECT_EQ(first->ask(post("/", "a")).status, 200);
  std::list<RawClient> silent;
  for (int i = 0; i < 200; ++i) silent.emplace_back(server.address());

  const Reply refused = server.ask(post("/", "a"));
  EXPECT_EQ(refused.status, 503);
  EXPECT_THAT(refused.body, HasSubstr("limit of 1 connections"));
  EXPECT_EQ(server.ask(get("/health")).status, 200);
  EXPECT_EQ(silent.front().read_until_closed(), "");
  EXPECT_EQ(first->ask(post("/", "a")).status, 200);
  first.reset();
  EXPECT_TRUE(eventually([&] { return server.ask(post("/", "a")).status == 200; }));
}

TEST(Transport, OutlastsALackOfFiles) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  EchoServer server;
  RawClient client;
  const rlimit none{.rlim_cur = 0, .rlim_max = files.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  client.connect_to(server.address());
  client.send(get("/a"));
  std::this_thread::sleep_for(200ms);
  setrlimit(RLIMIT_NOFILE, &files);
  EXPECT_EQ(client.read().body, "GET/a");
}

TEST(Transport, ClosesAnIdleConnectionButNotOneThatWaitsForItsResponse) {
  EchoServer server({.idle = 500ms, .request = 500ms, .stall = 500ms});
  RawClient waiting(server.address());
  waiting.send(get("/hold"));
  const Held held = server.held();
  EXPECT_EQ(RawClient(server.address()).read_until_closed(), "");
  held.responder->send({.head = Head(), .bytes = "late"});
  EXPECT_EQ(waiting.read().body, "late");
  EXPECT_EQ(waiting.read_until_closed(), "");
}

TEST(Transport, RefusesARequestThatStopsOrTrickles) {
  EchoServer server({.request = 100ms});
  EXPECT_EQ(server.ask("GET / HT").status, 408);
  EXPECT_EQ(server.ask(post_head("/", 2) + "a").status, 408);
  RawClient client(server.address());
  client.send(post_head("/", 50));
  for (int i = 0; i < 50; ++i) {
    std::this_thread::sleep_for(20ms);
    client.send("a");
  }
  EXPECT_EQ(client.read().status, 408);
}

TEST(Transport, DropsAClientThatStopsReading) {
  EchoServer server({.stall = 100ms});
  RawClient client(server.address());
  client.send(get("/hold"));
  const Held held = server.held();
  held.responder->send(
      {.head = Head(), .bytes = std::string(1 << 20, 'x'), .on_sent = [] { FAIL(); }});
  EXPECT_TRUE(eventually([&] { return held.is_abandoned(); }));
}

TEST(Transport, ShuttingDownAbandonsWhatIsOpen) {
  EchoServer server;
  RawClient idle(server.address());
  idle.ask(get("/"));
  RawClient busy(server.address());
  busy.send(get("/hold"));
  const Held held = server.held();
  server.transport.shut_down();
  EXPECT_TRUE(held.is_abandoned());
  held.responder->send({.head = Head(), .bytes = "too late"});
  EXPECT_EQ(idle.read_until_closed() + busy.read_until_closed(), "");
}

TEST(Transport, ListensOnIpv6) {
  std::optional<EchoServer> server;
  try {
    server.emplace(Limits(), "::1");
  } catch (const std::runtime_error& error) {
    ASSERT_THAT(error.what(), HasSubstr("cannot listen on [::1]:0"));
    GTEST_SKIP() << "this machine has no IPv6";
  }
  EXPECT_EQ(server->ask(get("/a")).body, "GET/a");
}

}  // namespace
}  // namespace weft::test
