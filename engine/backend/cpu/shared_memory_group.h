// Collectives among CPU ranks, which may be processes or threads.
#pragma once

#include <memory>

#include "weft/engine/backend/communicator.h"

namespace weft::cpu {

// `options.id` is the address of a SharedFile that no other group uses. Sums are taken in float32
// in rank order, so a row's result does not depend on the other rows. The streams must be
// CpuStreams.
std::unique_ptr<Communicator> join_shared_memory_group(const GroupOptions& options);

}  // namespace weft::cpu
