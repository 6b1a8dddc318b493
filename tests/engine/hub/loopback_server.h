// Just enough of an HTTP server to stand in for the hub: one request at a time, on 127.0.0.1.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace weft::test {

struct HttpCall {
  std::string method;
  std::string path;
  std::string authorization{};
  size_t from_byte = 0;
};

struct HttpReply {
  int status = 200;
  std::vector<std::string> headers{};
  std::string body{};
  size_t cut_after = std::string::npos;  // Hangs up after this much of the body.
};

class LoopbackServer {
 public:
  using Handler = std::function<HttpReply(const HttpCall&)>;

  explicit LoopbackServer(Handler handler);
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;
  ~LoopbackServer();

  const std::string& url() const { return url_; }

  // The calls since this was last asked.
  std::vector<HttpCall> take_calls();

  // Runs `action` while the handler does not.
  void between_calls(const std::function<void()>& action);

 private:
  void answer(int connection);

  Handler handler_;
  int listener_;
  std::string url_;
  std::mutex mutex_;
  std::vector<HttpCall> calls_;
  std::thread thread_;
};

}  // namespace weft::test
