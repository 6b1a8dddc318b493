// The name of a Unix socket that only this user can reach.
#pragma once

#include <filesystem>
#include <string>

namespace weft {

class PrivateSocket {
 public:
  PrivateSocket();
  ~PrivateSocket() { remove(); }

  PrivateSocket(const PrivateSocket&) = delete;
  PrivateSocket& operator=(const PrivateSocket&) = delete;

  // unix:PATH
  std::string address() const { return "unix:" + (folder_ / "workers").string(); }

  // Open connections go on. Call it once all are made, and not even SIGKILL leaves a file behind.
  void remove();

 private:
  std::filesystem::path folder_;
};

}  // namespace weft
