// One HTTP request and its response, as the transport and the routes share them.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::http {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method{};  // HEAD arrives as GET, and the transport leaves the response's body out.
  std::string path{};    // Percent-decoded, without the query.
  Headers headers{};     // The names are in lower case.
  // Counts against the limit on buffered bodies for as long as it is held.
  std::shared_ptr<const std::string> body{};

  // Empty if there is none.
  std::string_view header(std::string_view name) const;
};

// The transport adds the headers that concern framing and the connection.
struct Head {
  int status = 200;
  Headers headers{};
};

// A stretch of a response. The first has the head, and may be all there is.
struct Piece {
  std::optional<Head> head{};
  std::string bytes{};
  bool last = true;
  // Runs on the I/O thread once the socket has taken the bytes.
  std::function<void()> on_sent{};
};

// The way back to a client. Any one thread at a time may use it, even after the transport has
// ended.
class Responder {
 public:
  // `deliver` gets no value if the response will never be whole.
  Responder(std::function<void(std::optional<Piece>)> deliver, std::stop_token abandoned)
      : deliver_(std::move(deliver)), abandoned_(std::move(abandoned)) {}
  Responder(const Responder&) = delete;
  Responder& operator=(const Responder&) = delete;
  ~Responder();

  // Never blocks. Whatever follows the last piece is dropped.
  void send(Piece piece);
  // Is stopped when the client hangs up or stops reading.
  const std::stop_token& abandoned() const { return abandoned_; }

 private:
  std::function<void(std::optional<Piece>)> deliver_;
  std::stop_token abandoned_;
  bool ended_ = false;
};

// Both are called on the I/O thread, so they must be quick.
class Handler {
 public:
  virtual ~Handler() = default;
  virtual void handle(HttpRequest request, std::shared_ptr<Responder> responder) = 0;
  // The whole response to a request that breaks HTTP's rules or a limit.
  virtual Piece refusal(int status, const std::string& message) = 0;
};

// The path of a request target, in origin or absolute form.
std::string path_of(std::string_view target);

}  // namespace weft::http
