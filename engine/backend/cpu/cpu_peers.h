// The peer all-reduce among CPU ranks, which may be processes or threads.
#pragma once

#include <memory>

#include "weft/engine/backend/device.h"

namespace weft::cpu {

// The streams must be CpuStreams.
std::unique_ptr<PeerGroup> make_cpu_peer(Device& device, const PeerOptions& options);

}  // namespace weft::cpu
