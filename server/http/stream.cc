#include "weft/server/http/stream.h"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <vector>

#include "weft/server/common/tls.h"

namespace weft::http {
namespace {

namespace asio = boost::asio;
using asio::awaitable;
using asio::ip::tcp;
using boost::system::error_code;

// Of what the kernel holds for a client, beyond the bytes under way. Its default is megabytes.
constexpr int kUnsentBytes = 64 << 10;
constexpr std::size_t kDiscardBytes = 64 << 10;
constexpr std::chrono::seconds kLinger{10};

auto into(error_code& error, asio::cancellation_signal& signal) {
  return asio::bind_cancellation_slot(signal.slot(),
                                      asio::redirect_error(asio::use_awaitable, error));
}

// Asio's wrapper gives up one reference when it ends.
asio::ssl::context wrap(SSL_CTX& context) {
  SSL_CTX_up_ref(&context);
  return asio::ssl::context(&context);
}

}  // namespace

struct Stream::Tls {
  Tls(tcp::socket& socket, SSL_CTX& shared) : context(wrap(shared)), stream(socket, context) {}

  asio::ssl::context context;
  asio::ssl::stream<tcp::socket&> stream;
};

Stream::Stream(tcp::socket socket) : socket_(std::move(socket)) {
  const int on = 1;
  setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kUnsentBytes, sizeof(int));
}

Stream::~Stream() = default;

awaitable<bool> Stream::start_tls(SSL_CTX& context, Clock::time_point deadline) {
  tls_ = std::make_unique<Tls>(socket_, context);
  error_code error;
  cancel_at(deadline, reading_);
  co_await tls_->stream.async_handshake(asio::ssl::stream_base::server, into(error, reading_));
  deadline_ = kNever;
  if (!error) co_return true;
  // A client that only hangs up or stalls may be a balancer's probe, and is not logged.
  if (error.category() != asio::error::get_ssl_category()) throw Disconnected();
  const bool is_http = ERR_GET_REASON(error.value()) == SSL_R_HTTP_REQUEST;
  log_failed_handshake("HTTP", is_http ? "the client used http://" : error.message());
  tls_.reset();
  if (is_http) co_return false;
  co_await linger();  // So that the client gets the alert with the reason.
  throw Disconnected();
}

awaitable<std::size_t> Stream::read(asio::mutable_buffer buffer, Clock::time_point deadline) {
  const bool is_timed = deadline != kNever;
  if (is_timed && Clock::now() >= deadline) co_return 0;
  if (is_timed) cancel_at(deadline, reading_);
  error_code error;
  auto operation = tls_ ? tls_->stream.async_read_some(buffer, into(error, reading_))
                        : socket_.async_read_some(buffer, into(error, reading_));
  const std::size_t size = co_await std::move(operation);
  if (is_timed) deadline_ = kNever;
  if (!is_open() || (error && error != asio::error::operation_aborted)) throw Disconnected();
  co_return size;
}

awaitable<void> Stream::await_failure() {
  error_code ignored;
  co_await socket_.async_wait(tcp::socket::wait_error, into(ignored, reading_));
}

void Stream::stop_reading() {
  reading_.emit(asio::cancellation_type::terminal);
}

awaitable<void> Stream::write(Clock::duration stall, std::string_view a, std::string_view b,
                              std::string_view c) {
  std::array<asio::const_buffer, 3> rest{asio::buffer(a), asio::buffer(b), asio::buffer(c)};
  while (asio::buffer_size(rest) > 0) {
    error_code error;
    cancel_at(Clock::now() + stall, writing_);
    auto operation = tls_ ? tls_->stream.async_write_some(rest, into(error, writing_))
                          : socket_.async_write_some(rest, into(error, writing_));
    std::size_t size = co_await std::move(operation);
    deadline_ = kNever;
    if (error) throw Disconnected();
    for (asio::const_buffer& part : rest) {
      const std::size_t sent = std::min(size, part.size());
      part += sent;
      size -= sent;
    }
  }
}

awaitable<void> Stream::linger() {
  const Clock::time_point deadline = Clock::now() + kLinger;
  error_code ignored;
  if (tls_) {
    // Only sends this side's notice of the end. Many clients send none of their own.
    SSL_set_shutdown(tls_->stream.native_handle(), SSL_RECEIVED_SHUTDOWN);
    cancel_at(deadline, writing_);
    co_await tls_->stream.async_shutdown(into(ignored, writing_));
    deadline_ = kNever;
    tls_.reset();
  }
  socket_.shutdown(tcp::socket::shutdown_send, ignored);
  std::vector<char> discarded(kDiscardBytes);
  for (std::size_t size = 1; size > 0;) size = co_await read(asio::buffer(discarded), deadline);
}

void Stream::close() {
  error_code ignored;
  socket_.close(ignored);
  watchdog_.cancel();
}

// Most deadlines are later than the one before, and leave the timer as it is.
void Stream::cancel_at(Clock::time_point deadline, asio::cancellation_signal& operation) {
  deadline_ = deadline;
  timed_ = &operation;
  if (deadline >= watchdog_.expiry() || !is_open()) return;
  watchdog_.expires_at(deadline);
  watchdog_.async_wait([this, self = shared_from_this()](error_code cancelled) {
    if (cancelled) return;
    watchdog_.expires_at(kNever);
    if (Clock::now() < deadline_) return cancel_at(deadline_, *timed_);
    timed_->emit(asio::cancellation_type::terminal);
  });
}

}  // namespace weft::http
