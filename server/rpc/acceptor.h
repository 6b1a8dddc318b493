// Accepts connections for gRPC. Its own listener has no limit on them, gives no reason when a port
// cannot be had, and stops for good once the process has run out of files.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "weft/server/common/listener.h"

namespace weft {

class Acceptor {
 public:
  // `adopt` becomes the owner of a socket, which does not block. A connection past `limit` open
  // ones is closed at once.
  Acceptor(std::vector<Listener> listeners, std::size_t limit, std::function<void(int)> adopt);
  ~Acceptor();

 private:
  void run(const std::stop_token& stopped);
  void accept_from(const Listener& listener);
  bool has_room();
  void warn_once(const std::string& problem);

  std::vector<Listener> listeners_;
  std::size_t limit_;
  std::function<void(int)> adopt_;
  std::unordered_map<int, ino_t> adopted_;  // By descriptor. Some may have been closed since.
  bool has_warned_ = false;                 // Since the last connection that was adopted.
  std::jthread thread_;
};

}  // namespace weft
