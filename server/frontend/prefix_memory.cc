#include "weft/server/frontend/prefix_memory.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace weft {

std::vector<std::uint64_t> prefix_hashes(const Job& job) {
  std::vector<std::uint64_t> hashes;
  std::uint64_t hash = std::hash<std::string>{}(job.cache_salt);
  for (int length = 1; const TokenId token : job.prompt) {
    hash = (std::rotl(hash, 23) + token + 1) * 0x9E3779B97F4A7C15;
    if (length++ % kPrefixStepTokens == 0) hashes.push_back(hash);
  }
  return hashes;
}

void PrefixMemory::add(std::span<const std::uint64_t> hashes) {
  for (const std::uint64_t hash : hashes.first(std::min(hashes.size(), capacity_))) {
    if (newer_.size() == capacity_) older_ = std::exchange(newer_, {});
    newer_.insert(hash);
  }
}

int PrefixMemory::known_tokens(std::span<const std::uint64_t> hashes) const {
  const auto unknown = std::ranges::find_if_not(
      hashes, [&](std::uint64_t hash) { return newer_.contains(hash) || older_.contains(hash); });
  return static_cast<int>(unknown - hashes.begin()) * kPrefixStepTokens;
}

}  // namespace weft
