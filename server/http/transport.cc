// The only file that includes Beast and Asio, which compile slowly.
#include "weft/server/http/transport.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/buffers_suffix.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <fmt/chrono.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <spdlog/spdlog.h>

#include <list>

#include "weft/server/common/listener.h"
#include "weft/server/http/body_budget.h"
#include "weft/server/http/mailbox.h"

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
// Of what the kernel holds for a client, beyond the bytes under way. Its default is megabytes.
constexpr int kUnsentBytes = 64 << 10;
// Past the limit on connections, this many more may each ask for one thing such as /health.
constexpr std::size_t kSpareConnections = 128;
constexpr auto kLinger = 10s;
constexpr auto kAcceptRetry = 50ms;
constexpr auto kShutdownGrace = 1s;

struct Refusal {
  int status;
  std::string message;
};

// Thrown when nothing more can be said to the client.
struct Disconnected {};

auto into(error_code& error) {
  return asio::redirect_error(asio::use_awaitable, error);
}

class Connection;
using Connections = std::list<Connection*>;

// What the connections of a transport share.
struct Site {
  Limits limits;
  Handler& handler;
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
      : socket_(std::move(socket)),
        site_(site),
        list_(list),
        place_(list.insert(list.end(), this)) {
    const int on = 1;
    setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kUnsentBytes, sizeof(int));
  }

  void start() {
    asio::co_spawn(socket_.get_executor(), serve(shared_from_this()), asio::detached);
  }

  bool is_idle() const { return idle_; }

  void close() {
    if (!socket_.is_open()) return;
    error_code ignored;
    socket_.close(ignored);
    watchdog_.cancel();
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
      do {
        co_await exchange();
      } while (keep_alive_ && !site_.stopping);
      co_await linger();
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
      asio::co_spawn(socket_.get_executor(), watch(shared_from_this()), asio::detached);
    }
    co_await write_response();
    responding_ = false;
    if (watching_) socket_.cancel();
    while (watching_) co_await sleep();
  }

  awaitable<HttpRequest> read_request() {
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
      co_await write("HTTP/1.1 100 Continue\r\n\r\n");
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
        if (!self || !self->socket_.is_open()) return;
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
    error_code error;
    while (responding_ && !error && buffer_.size() < kBodyReadBytes) {
      const std::size_t size =
          co_await socket_.async_read_some(buffer_.prepare(kHeaderReadBytes), into(error));
      buffer_.commit(size);
    }
    if (responding_ && !error) co_await socket_.async_wait(tcp::socket::wait_error, into(error));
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
      co_await write(before, bytes, after);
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

  // Closing a socket with unread bytes resets it, and the client could then lose the response.
  awaitable<void> linger() {
    socket_.shutdown(tcp::socket::shutdown_send, ignored_);
    const Clock::time_point deadline = Clock::now() + kLinger;
    for (bool received = true; received;) {
      buffer_.clear();
      received = co_await receive(kBodyReadBytes, deadline);
    }
  }

  // Returns false at the deadline.
  awaitable<bool> receive(std::size_t most, Clock::time_point deadline) {
    if (Clock::now() >= deadline) co_return false;
    error_code error;
    cancel_at(deadline);
    const std::size_t size = co_await socket_.async_read_some(buffer_.prepare(most), into(error));
    deadline_ = Clock::time_point::max();
    buffer_.commit(size);
    if (!socket_.is_open() || (error && error != asio::error::operation_aborted))
      throw Disconnected();
    co_return !error;
  }

  awaitable<void> write(std::string_view a, std::string_view b = {}, std::string_view c = {}) {
    const std::array<asio::const_buffer, 3> parts{asio::buffer(a), asio::buffer(b),
                                                  asio::buffer(c)};
    beast::buffers_suffix<std::array<asio::const_buffer, 3>> rest(parts);
    while (asio::buffer_size(rest) > 0) {
      error_code error;
      cancel_at(Clock::now() + site_.limits.stall);
      const std::size_t size = co_await socket_.async_write_some(rest, into(error));
      deadline_ = Clock::time_point::max();
      if (error) throw Disconnected();
      rest.consume(size);
    }
  }

  awaitable<void> sleep() {
    if (socket_.is_open()) co_await wake_.async_wait(into(ignored_));
    if (!socket_.is_open()) throw Disconnected();
  }

  // Most deadlines are later than the one before, and leave the timer as it is.
  void cancel_at(Clock::time_point deadline) {
    deadline_ = deadline;
    if (deadline >= watchdog_.expiry() || !socket_.is_open()) return;
    watchdog_.expires_at(deadline);
    watchdog_.async_wait([this, self = shared_from_this()](error_code cancelled) {
      if (cancelled) return;
      watchdog_.expires_at(Clock::time_point::max());
      if (Clock::now() < deadline_) return cancel_at(deadline_);
      socket_.cancel(ignored_);
    });
  }

  tcp::socket socket_;
  Site& site_;
  Connections& list_;
  Connections::iterator place_;
  beast::flat_buffer buffer_;
  error_code ignored_;
  Clock::time_point deadline_ = Clock::time_point::max();
  asio::steady_timer watchdog_{socket_.get_executor(), Clock::time_point::max()};
  // Never expires: cancelling it ends sleep().
  asio::steady_timer wake_{socket_.get_executor(), Clock::time_point::max()};
  bool idle_ = true;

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
  Loop(std::vector<Listener>& listeners, const Limits& limits, Handler& handler)
      : site_{.limits = limits,
              .handler = handler,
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

Transport::Transport(const std::string& host, int port, const Limits& limits, Handler& handler) {
  Listeners listeners = listen_on(host, port, "--port");
  address_ = listeners.address;
  loop_ = std::make_unique<Loop>(listeners.sockets, limits, handler);
}

Transport::~Transport() = default;

void Transport::shut_down() {
  loop_.reset();
}

}  // namespace weft::http
