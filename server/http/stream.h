// The bytes of one connection, in plain text or over TLS, with a deadline for each wait.
#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <openssl/types.h>

#include <chrono>
#include <memory>
#include <string_view>

namespace weft::http {

// Thrown when nothing more can be said to the client.
struct Disconnected {};

// One read and one write may be pending together, if only one of them has a deadline.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  using Clock = std::chrono::steady_clock;
  template <typename T>
  using Task = boost::asio::awaitable<T>;

  static constexpr Clock::time_point kNever = Clock::time_point::max();

  explicit Stream(boost::asio::ip::tcp::socket socket);
  ~Stream();

  auto executor() { return socket_.get_executor(); }
  bool is_open() const { return socket_.is_open(); }

  // Returns false if the client began with plain HTTP. The stream then stays in plain text.
  Task<bool> start_tls(SSL_CTX& context, Clock::time_point deadline);

  // Returns 0 at the deadline, or after stop_reading().
  Task<std::size_t> read(boost::asio::mutable_buffer buffer, Clock::time_point deadline);
  // Reads nothing, and returns once the socket has failed, or after stop_reading().
  Task<void> await_failure();
  void stop_reading();

  // `stall` is the time for the client to take any of the bytes.
  Task<void> write(Clock::duration stall, std::string_view a, std::string_view b = {},
                   std::string_view c = {});

  // Tells the client that nothing more will come, and discards what it still sends. Closing a
  // socket with unread bytes resets it, and the client could then lose the response.
  Task<void> linger();
  void close();

 private:
  struct Tls;

  void cancel_at(Clock::time_point deadline, boost::asio::cancellation_signal& operation);

  boost::asio::ip::tcp::socket socket_;
  std::unique_ptr<Tls> tls_;
  // Cancelling the socket would miss an operation of TLS that is between two of its steps.
  boost::asio::cancellation_signal reading_;
  boost::asio::cancellation_signal writing_;
  boost::asio::cancellation_signal* timed_ = nullptr;  // The one that `deadline_` is for.
  Clock::time_point deadline_ = kNever;
  boost::asio::steady_timer watchdog_{socket_.get_executor(), kNever};
};

}  // namespace weft::http
