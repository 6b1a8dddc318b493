// One rank of a group whose peers do not exist. For benchmarks alone: its sums are wrong.
#pragma once

#include <memory>

#include "weft/engine/backend/communicator.h"

namespace weft::cuda {

// Each collective, of however many parts, holds options.max_sms SMs for 8 us plus the time that a
// ring takes to send its bytes over options.modelled_link_bytes_per_second, and reads and writes
// its buffers meanwhile.
std::unique_ptr<Communicator> make_modelled_group(const GroupOptions& options);

}  // namespace weft::cuda
