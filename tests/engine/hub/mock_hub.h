// A hub with the one model org/model. As on the real one, small files are behind a redirect within
// the hub, and weights behind one to another host.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "loopback_server.h"

namespace weft::test {

struct MockModel {
  std::string commit = std::string(40, 'a');
  std::map<std::string, std::string> files{};
  bool ranges = true;
  // Alters the reply of either host.
  std::function<void(const HttpCall&, HttpReply&)> fault = [](const HttpCall&, HttpReply&) {};
};

// The name of a file's blob.
std::string etag_of(const std::string& name, const std::string& content);

class MockHub {
 public:
  // Takes effect with the next call.
  void serve(const MockModel& model);

 private:
  HttpReply route(const HttpCall& call) const;
  HttpReply content(const std::string& name, const HttpCall& call) const;
  LoopbackServer::Handler handler();

  MockModel model_;

 public:
  LoopbackServer storage{handler()};
  LoopbackServer front{handler()};
};

}  // namespace weft::test
