// What a rank of a PeerGroup tells the others about itself and its memory.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "weft/engine/backend/peer_group.h"

namespace weft {

// A rank's memory as this process sees it. Ranks in one process own it together, so that they may
// go in any order.
using PeerMemory = std::shared_ptr<std::byte[]>;

struct PeerHandle {
  std::string host;
  std::string process;
  std::string memory;   // Its name within that process.
  PeerOptions options;  // But for the patience.
  std::string address;  // The backend's way to that memory from another process.

  static PeerHandle offer(const PeerMemory& memory, const PeerOptions& options);
  static std::optional<PeerHandle> parse(const std::string& text);
  std::string text() const;

  // For a handle of this process. Null if the memory has been released.
  PeerMemory local_memory() const;
};

}  // namespace weft
