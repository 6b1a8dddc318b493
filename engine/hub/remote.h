// One model on the hub: its list of files, and their contents.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "weft/engine/hub/http.h"
#include "weft/engine/hub/settings.h"

namespace weft::hub {

struct Listing {
  std::string commit;
  std::set<std::string> files;
};

struct RemoteFile {
  std::string name;
  std::string url;
  std::string etag;  // The content's SHA-256, or its git hash for a small file.
  uint64_t size = 0;
};

// Calls throw Unreachable, or std::runtime_error with the reason for a refusal.
class Remote {
 public:
  // Takes bytes of a file, and their offset in it.
  using Sink = std::function<void(uint64_t, std::string_view)>;

  Remote(std::string model, const Settings& settings);

  Listing list(const std::string& revision) const;
  RemoteFile describe(const std::string& commit, const std::string& name) const;

  // Reads to the end, from `offset` or, where the server cannot do that, from 0.
  void read(const RemoteFile& file, uint64_t offset, const Sink& sink) const;

 private:
  [[noreturn]] void explain(const Response& refusal, std::string_view subject) const;

  std::string model_;
  const Settings& settings_;
};

}  // namespace weft::hub
