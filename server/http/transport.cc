// Only this file and stream.cc include Beast and Asio, which compile slowly.
#include "weft/server/http/transport.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <fmt/chrono.h>
#include <pthread.h>
#include <spdlog/spdlog.h>

#include <list>

#include "weft/server/common/listener.h"
#include "weft/server/http/body_budget.h"
#include "weft/server/http/mailbox.h"
#include "weft/server/http/stream.h"

namespace weft::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using asio::awaitable;
using asio::ip::tcp;
using beast::http::field;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Parser = beast::http::request_parser<beast::http::string_body>;
using namespace std::chrono_literals;

constexpr std::size_t kHeaderReadBytes = 2 << 10;
constexpr std::size_t kBodyReadBytes = 64 << 10;
// Past the limit on connections, this many more may each ask for one thing such as /health.
constexpr std::size_t kSpareConnections = 128;
constexpr auto kAcceptRetry = 50ms;
constexpr auto kShutdownGrace = 1s;

struct Refusal {
  int status;
  std::string message;
};

auto into(error_code& error) {
  return asio::redirect_error(asio::use_awaitable, error);
}

class Connection;
using Connections = std::list<Connection*>;

// What the connections of a transport share.
struct Site {
  Limits limits;
  Handler& handler;
  TlsContext tls;  // Null for plain text.
  std::shared_ptr<Mailbox> mailbox;
  std::shared_ptr<BodyBudget> budget;
  std::function<void()> on_close;
  Connections regular{};
  Connections spare{};  // The oldest first.
  bool stopping = false;
};

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, Site& site, Connections& list)
      : stream_(std::make_shared<Stream>(std::move(socket))),
        site_(site),
        list_(list),
        place_(list.insert(list.end(), this)) {}

  void start() { asio::co_spawn(stream_->executor(), serve(shared_from_this()), asio::detached); }

  bool is_idle() const { return idle_; }

  void close() {
    if (!stream_->is_open()) return;
    stream_->close();
    wake_.cancel();
    list_.erase(place_);
    pieces_.clear();
    if (responding_) abandoned_.request_stop();
    site_.on_close();
  }

 private:
  // A coroutine's frame holds its parameters, and with them the connection.
  awaitable<void> serve(std::shared_ptr<Connection> /*self*/) {
    try {
      if (site_.tls) {
        lacks_tls_ = !co_await stream_->start_tls(*site_.tls, Clock::now() + kHandshakeLimit);
      }
      do {
        co_await exchange();
      } while (keep_alive_ && !site_.stopping);
      co_await stream_->linger();
    } catch (const Disconnected&) {  // NOLINT(bugprone-empty-catch): the usual end
    } catch (const std::exception& error) {
      spdlog::error("an HTTP connection failed: {}", error.what());
    }
    close();
  }

  awaitable<void> exchange() {
    omit_body_ = false;
    HttpRequest request;
    try {
      request = co_await read_request();
    } catch (const Refusal& refusal) {
      keep_alive_ = false;
      pieces_.push_back(site_.handler.refusal(refusal.status, refusal.message));
    }
    responding_ = true;
    abandoned_ = {};
    if (pieces_.empty()) site_.handler.handle(std::move(request), responder());
    if (pieces_.empty() || !pieces_.back().last) {
      watching_ = true;
      asio::co_spawn(stream_->executor(), watch(shared_from_this()), asio::detached);
    }
    co_await write_response();
    responding_ = false;
    if (watching_) stream_->stop_reading();
    while (watching_) co_await sleep();
  }

  awaitable<HttpRequest> read_request() {
    if (lacks_tls_) throw Refusal(400, "this port needs TLS; use https:// in place of http://");
    const Limits& limits = site_.limits;
    const bool is_spare = &list_ == &site_.spare;
    co_await await_first_byte(Clock::now() + limits.idle);
    const Clock::time_point deadline = Clock::now() + limits.request;

    Parser parser;
    header_bytes_ = 0;
    parser.header_limit(limits.header_bytes);
    parser.body_limit(limits.body_bytes);
    while (!parser.is_header_done()) co_await advance(parser, deadline);
    auto& message = parser.get();
    chunked_ = message.version() >= 11;
    keep_alive_ = message.keep_alive() && !is_spare;
    omit_body_ = message.method() == beast::http::verb::head;
    check_codings(parser);
    HttpRequest request{.method = omit_body_ ? "GET" : std::string(message.method_string()),
                        .path = path_of(message.target())};
    for (const auto& header : message) {
      auto& name = request.headers.emplace_back(header.name_string(), header.value()).first;
      for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
    }

    const auto body = std::make_shared<BodyBudget::Body>(site_.budget);
    if (!parser.is_done()) {
      if (is_spare) {
        throw Refusal(503,
                      fmt::format("the server has its limit of {} connections; try again later",
                                  limits.connections));
      }
      co_await read_body(parser, *body, deadline);
    }
    request.body = {body, &body->bytes};
    co_return request;
  }

  // Also skips the empty lines that some clients send after a body.
  awaitable<void> await_first_byte(Clock::time_point deadline) {
    for (;;) {
      const std::string_view held(static_cast<const char*>(buffer_.data().data()), buffer_.size());
      buffer_.consume(std::min(held.find_first_not_of("\r\n"), held.size()));
      idle_ = buffer_.size() == 0;
      if (!idle_) co_return;
      const bool received = co_await receive(kHeaderReadBytes, deadline);
      if (!received) throw Disconnected();
    }
  }

  static void check_codings(const Parser& parser) {
    const auto& message = parser.get();
    // A proxy in front might frame any other body differently.
    const std::size_t codings = message.count(field::transfer_encoding);
    if (codings > 1 ||
        (codings == 1 && !beast::iequals(message[field::transfer_encoding], "chunked"))) {
      throw Refusal(501, "the only Transfer-Encoding that is supported is chunked");
    }
    const auto compression = message[field::content_encoding];
    if (!compression.empty() && !beast::iequals(compression, "identity")) {
      throw Refusal(415, "Content-Encoding is not supported; send the body uncompressed");
    }
  }

  awaitable<void> read_body(Parser& parser, BodyBudget::Body& body, Clock::time_point deadline) {
    const auto need_room = [&](std::size_t size) {
      if (body.could_grow_to(size)) return;
      throw Refusal(503, "the server is receiving too many large requests; try again later");
    };
    need_room(parser.content_length().value_or(0));
    if (chunked_ && beast::iequals(parser.get()[field::expect], "100-continue")) {
      co_await stream_->write(site_.limits.stall, "HTTP/1.1 100 Continue\r\n\r\n");
    }
    // Only bytes that have come are counted, so announcing a body takes nothing from others.
    std::string& bytes = parser.get().body();
    parser.eager(true);
    while (!parser.is_done()) {
      const std::chrono::seconds earned(bytes.size() / site_.limits.upload_bytes_per_s);
      co_await advance(parser, std::min(deadline + earned, Clock::now() + site_.limits.request));
      need_room(bytes.size());
      body.grow_to(bytes.size());
    }
    body.bytes = std::move(bytes);
    buffer_.shrink_to_fit();
  }

  // Parses some of what the buffer holds, or else receives more.
  awaitable<void> advance(Parser& parser, Clock::time_point deadline) {
    const Limits& limits = site_.limits;
    const bool in_body = parser.is_header_done();
    error_code error = beast::http::error::need_more;
    std::size_t used = 0;
    if (buffer_.size() > 0) used = parser.put(buffer_.data(), error);
    buffer_.consume(used);
    if (error == beast::http::error::body_limit) {
      throw Refusal(413, fmt::format("the body is over the limit of {} bytes", limits.body_bytes));
    }
    const bool needs_more = error == beast::http::error::need_more;
    // The parser's own limit covers neither lines that come in several reads, nor a chunk's header.
    if (!in_body) header_bytes_ += used;
    const std::size_t held = (in_body ? 0 : header_bytes_) + (needs_more ? buffer_.size() : 0);
    if (error == beast::http::error::header_limit || held > limits.header_bytes) {
      throw Refusal(431,
                    fmt::format("the headers are over the limit of {} bytes", limits.header_bytes));
    }
    if (!error) co_return;
    if (!needs_more) throw Refusal(400, "the request is not valid HTTP/1.1: " + error.message());
    if (used > 0) co_return;
    const bool received = co_await receive(in_body ? kBodyReadBytes : kHeaderReadBytes, deadline);
    if (!received) throw Refusal(408, "the request arrived too slowly");
  }

  std::shared_ptr<Responder> responder() {
    const auto deliver = [mailbox = site_.mailbox,
                          weak = weak_from_this()](std::optional<Piece> piece) {
      mailbox->post([weak, piece = std::move(piece)]() mutable {
        const auto self = weak.lock();
        if (!self || !self->stream_->is_open()) return;
        if (!piece) return self->close();
        self->pieces_.push_back(std::move(*piece));
        self->wake_.cancel();
      });
    };
    return std::make_shared<Responder>(deliver, abandoned_.get_token());
  }

  // Keeps a read pending while a response is made, to see the client hang up. What it reads belongs
  // to the next request; once it has enough of that, it waits for errors alone.
  awaitable<void> watch(std::shared_ptr<Connection> /*self*/) {
    try {
      for (bool received = true; received && responding_ && buffer_.size() < kBodyReadBytes;) {
        received = co_await receive(kHeaderReadBytes, Stream::kNever);
      }
      if (responding_) co_await stream_->await_failure();
    } catch (const Disconnected&) {  // NOLINT(bugprone-empty-catch): closed below
    }
    if (responding_) close();
    watching_ = false;
    wake_.cancel();
  }

  awaitable<void> write_response() {
    for (bool last = false; !last;) {
      while (pieces_.empty()) co_await sleep();
      const Piece piece = std::move(pieces_.front());
      pieces_.pop_front();
      last = piece.last;
      std::string before = piece.head ? head_of(piece) : "";
      std::string after;
      const std::string_view bytes = omit_body_ ? std::string_view() : piece.bytes;
      if (chunked_ && !omit_body_ && !(piece.head && last)) {
        if (!bytes.empty()) {
          before += fmt::format("{:x}\r\n", bytes.size());
          after = "\r\n";
        }
        if (last) after += "0\r\n\r\n";
      }
      co_await stream_->write(site_.limits.stall, before, bytes, after);
      if (piece.on_sent) piece.on_sent();
    }
  }

  std::string head_of(const Piece& first) {
    const int status = first.head->status;
    const std::string_view reason = obsolete_reason(beast::http::int_to_status(status));
    std::string text = fmt::format("HTTP/1.1 {} {}\r\nDate: {:%a, %d %b %Y %T} GMT\r\n", status,
                                   reason, fmt::gmtime(std::time(nullptr)));
    for (const auto& [name, value] : first.head->headers)
      text += fmt::format("{}: {}\r\n", name, value);
    if (first.last) {
      text += fmt::format("Content-Length: {}\r\n", first.bytes.size());
    } else if (chunked_) {
      text += "Transfer-Encoding: chunked\r\n";
    }
    // Without a length or chunks, only the connection's end can mark the body's.
    keep_alive_ = keep_alive_ && (first.last || chunked_) && !site_.stopping;
    return text + (keep_alive_ ? "Connection: keep-alive\r\n\r\n" : "Connection: close\r\n\r\n");
  }

  // Returns false at the deadline.
  awaitable<bool> receive(std::size_t most, Clock::time_point deadline) {
    const std::size_t size = co_await stream_->read(buffer_.prepare(most), deadline);
    buffer_.commit(size);
    co_return size > 0;
  }

  awaitable<void> sleep() {
    error_code ignored;
    if (stream_->is_open()) co_await wake_.async_wait(into(ignored));
    if (!stream_->is_open()) throw Disconnected();
  }

  std::shared_ptr<Stream> stream_;
  Site& site_;
  Connections& list_;
  Connections::iterator place_;
  beast::flat_buffer buffer_;
  // Never expires: cancelling it ends sleep().
  asio::steady_timer wake_{stream_->executor(), Clock::time_point::max()};
  bool idle_ = true;
  bool lacks_tls_ = false;  // Whether the client sent plain HTTP in place of a handshake.

  // Of the current exchange.
  std::list<Piece> pieces_;
  std::stop_source abandoned_{std::nostopstate};
  std::size_t header_bytes_ = 0;
  bool keep_alive_ = false;
  bool chunked_ = false;  // Whether the client speaks HTTP/1.1.
  bool omit_body_ = false;
  bool responding_ = false;
  bool watching_ = false;
};

}  // namespace

class Transport::Loop {
 public:
  Loop(std::vector<Listener>& listeners, const Limits& limits, Handler& handler, TlsContext tls)
      : site_{.limits = limits,
              .handler = handler,
              .tls = std::move(tls),
              .mailbox = std::make_shared<Mailbox>(
                  [this](Mailbox::Task task) { asio::post(io_, std::move(task)); }),
              .budget = std::make_shared<BodyBudget>(limits),
              .on_close = [this] { end_grace_if_done(); }} {
    for (Listener& listener : listeners) {
      acceptors_.emplace_back(io_, listener.is_ipv6() ? tcp::v6() : tcp::v4(), listener.release());
      asio::co_spawn(io_, accept(acceptors_.back()), asio::detached);
    }
    thread_ = std::jthread([this] {
      pthread_setname_np(pthread_self(), "weft-http");
      site_.mailbox->open();
      io_.run();
      site_.mailbox->close();
    });
  }

  ~Loop() {
    site_.mailbox->post([this] { stop(); });
  }

 private:
  awaitable<void> accept(tcp::acceptor& acceptor) {
    asio::steady_timer pause(io_);
    for (bool failing = false; !site_.stopping;) {
      error_code error;
      tcp::socket socket(io_);
      co_await acceptor.async_accept(socket, into(error));
      if (site_.stopping) break;
      if (!error) {
        failing = false;
        admit(std::move(socket));
        continue;
      }
      // Out of descriptors or memory. The client stays in the kernel's queue meanwhile.
      if (!std::exchange(failing, true))
        spdlog::warn("cannot accept HTTP connections for now: {}", error.message());
      pause.expires_after(kAcceptRetry);
      co_await pause.async_wait(into(error));
    }
  }

  void admit(tcp::socket socket) {
    const bool full = site_.regular.size() >= site_.limits.connections;
    if (full && site_.spare.size() >= kSpareConnections) site_.spare.front()->close();
    std::make_shared<Connection>(std::move(socket), site_, full ? site_.spare : site_.regular)
        ->start();
  }

  // The thread ends when the last connection has.
  void stop() {
    site_.stopping = true;
    for (tcp::acceptor& acceptor : acceptors_) acceptor.close();
    grace_.expires_after(kShutdownGrace);
    grace_.async_wait([this](error_code /*cancelled*/) { close_connections(false); });
    close_connections(true);
    end_grace_if_done();
  }

  void close_connections(bool only_idle) {
    for (const Connections& copy : {site_.regular, site_.spare}) {
      for (Connection* connection : copy) {
        if (!only_idle || connection->is_idle()) connection->close();
      }
    }
  }

  void end_grace_if_done() {
    if (site_.regular.empty() && site_.spare.empty()) grace_.cancel();
  }

  asio::io_context io_{1};
  Site site_;
  std::list<tcp::acceptor> acceptors_;
  asio::steady_timer grace_{io_};
  std::jthread thread_;
};

Transport::Transport(const std::string& host, int port, const Limits& limits, Handler& handler,
                     const std::optional<ServerTls>& tls) {
  Listeners listeners = listen_on(host, port, "--port");
  address_ = listeners.address;
  loop_ = std::make_unique<Loop>(listeners.sockets, limits, handler,
                                 tls ? make_server_context(*tls) : TlsContext());
}

Transport::~Transport() = default;

void Transport::shut_down() {
  loop_.reset();
}

}  // namespace weft::http
