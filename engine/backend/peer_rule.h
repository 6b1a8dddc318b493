// When the peer all-reduce takes two shots, and when it beats a Communicator. Both follow from a
// model of latency and bandwidth, none of whose constants has been measured on a real link.
#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/engine/backend/peer_group.h"

namespace weft {

// The slowest kind between any two ranks.
enum class PeerLink : std::uint8_t { kNvLink, kPcie };

// kOne or kTwo.
Shots faster_shots(std::size_t bytes, int ranks, PeerLink link);
bool peer_beats_ring(std::size_t bytes, int ranks, PeerLink link);

}  // namespace weft
