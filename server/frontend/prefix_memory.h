// The router's guess at what a replica's prefix cache holds: the prompts that it was sent of late.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_set>
#include <vector>

#include "weft/engine/scheduler/job.h"

namespace weft {

inline constexpr int kPrefixStepTokens = 64;

// A hash for each kPrefixStepTokens of the prompt, which covers the salt and all tokens up to
// there.
std::vector<std::uint64_t> prefix_hashes(const Job& job);

class PrefixMemory {
 public:
  // Remembers between `tokens` and twice as many.
  explicit PrefixMemory(std::int64_t tokens = 0) : capacity_(tokens / kPrefixStepTokens) {}

  void add(std::span<const std::uint64_t> hashes);
  int known_tokens(std::span<const std::uint64_t> hashes) const;

 private:
  std::size_t capacity_;
  std::unordered_set<std::uint64_t> newer_;
  std::unordered_set<std::uint64_t> older_;
};

}  // namespace weft
