// The schedules and the seams, and which of them a step ran under.
#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

// How reductions are hidden behind computation.
enum class Schedule : std::uint8_t {
  kOff,         // They are not.
  kSplit,       // A stage's last GEMM is cut by rows; the next piece hides a piece's reduction.
  kInterleave,  // The step is cut by rows; another chunk's whole stage hides a chunk's reduction.
};

// How partial sums become the next stage's input.
enum class Reduce : std::uint8_t {
  kNccl,     // An all-reduce, and then every rank normalizes every row.
  kScatter,  // A reduce-scatter; each rank normalizes its share of the rows; an all-gather.
  kPeer,     // One kernel that reads the other ranks' memory, sums and normalizes.
};

// As users type them.
constexpr std::string_view name_of(Schedule schedule) {
  constexpr std::string_view kNames[] = {"off", "split", "interleave"};
  return kNames[static_cast<int>(schedule)];
}

constexpr std::string_view name_of(Reduce reduce) {
  constexpr std::string_view kNames[] = {"nccl", "scatter", "peer"};
  return kNames[static_cast<int>(reduce)];
}

// How a step really ran.
struct Execution {
  Schedule schedule = Schedule::kOff;
  int chunks = 1;
  bool graph = false;
  Reduce reduce = Reduce::kNccl;

  auto operator<=>(const Execution&) const = default;
};

}  // namespace weft
