#include "weft/engine/backend/peer_rule.h"

namespace weft {
namespace {

struct LinkModel {
  double trip_seconds;  // One barrier, or one access to a peer's memory.
  double peer_bytes_per_second;
  double ring_hop_seconds;
  double ring_bytes_per_second;
};

// A trip is an estimate. The rings' hops are those of NCCL's own tuning model, for its low-latency
// protocol, and their bandwidths those of the benchmark's modelled links. On NVLink the peer kernel
// is bound by its loads in flight: 64 rows of 8 KiB per trip. On PCIe its reads are taken to reach
// half of what a ring's writes do.
constexpr LinkModel kNvLinkModel{2e-6, 260e9, 0.6e-6, 360e9};
constexpr LinkModel kPcieModel{3e-6, 25e9, 1e-6, 50e9};

// NCCL's model again, and the norm's own kernel, which the peer all-reduce spares.
constexpr double kRingStartSeconds = 6.6e-6 + 2e-6;

const LinkModel& model_of(PeerLink link) {
  return link == PeerLink::kNvLink ? kNvLinkModel : kPcieModel;
}

// The bytes that a rank moves in a ring, and in two shots.
double shared_out(std::size_t bytes, int ranks) {
  return 2 * (ranks - 1.0) / ranks * bytes;
}

// One shot is a barrier and a read; its last barrier runs beside the norm. Two shots add a write
// and a barrier that nothing hides.
double peer_seconds(std::size_t bytes, int ranks, const LinkModel& link, Shots shots) {
  if (shots == Shots::kOne) {
    return 2 * link.trip_seconds + (ranks - 1.0) * bytes / link.peer_bytes_per_second;
  }
  return 4 * link.trip_seconds + shared_out(bytes, ranks) / link.peer_bytes_per_second;
}

}  // namespace

Shots faster_shots(std::size_t bytes, int ranks, PeerLink link) {
  const auto seconds = [&](Shots shots) {
    return peer_seconds(bytes, ranks, model_of(link), shots);
  };
  return seconds(Shots::kTwo) < seconds(Shots::kOne) ? Shots::kTwo : Shots::kOne;
}

bool peer_beats_ring(std::size_t bytes, int ranks, PeerLink link) {
  if (ranks == 1) return false;
  // All pairs talk at once, and on PCIe they share bridges that a ring crosses only once.
  if (link == PeerLink::kPcie && ranks > 2) return false;
  const LinkModel& model = model_of(link);
  const double ring_seconds = kRingStartSeconds + 2 * (ranks - 1) * model.ring_hop_seconds +
                              shared_out(bytes, ranks) / model.ring_bytes_per_second;
  return peer_seconds(bytes, ranks, model, faster_shots(bytes, ranks, link)) < ring_seconds;
}

}  // namespace weft
