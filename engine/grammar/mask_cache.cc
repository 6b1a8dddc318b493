#include "weft/engine/grammar/mask_cache.h"

#include <cstring>
#include <mutex>
#include <utility>

namespace weft::grammar {
namespace {

constexpr std::size_t kEntryBytes = 96;  // Of a node, its bucket and the allocator's headers.

}  // namespace

bool MaskCache::find(const std::string& place, std::span<std::uint32_t> mask) const {
  const std::shared_lock lock(mutex_);
  const auto found = contents_.places.find(place);
  if (found == contents_.places.end()) return false;
  std::memcpy(mask.data(), found->second->data(), mask.size_bytes());
  return true;
}

void MaskCache::keep(const std::string& place, std::span<const std::uint32_t> mask) {
  const std::size_t place_bytes = place.size() + kEntryBytes;
  const std::size_t mask_bytes = mask.size_bytes() + kEntryBytes;
  if (place_bytes + mask_bytes > max_bytes_) return;
  std::string bits(reinterpret_cast<const char*>(mask.data()), mask.size_bytes());
  Contents dropped;  // Freed after the lock.
  const std::lock_guard lock(mutex_);
  if (contents_.bytes + place_bytes + mask_bytes > max_bytes_) std::swap(contents_, dropped);
  const auto [kept, is_new] = contents_.masks.insert(std::move(bits));
  if (is_new) contents_.bytes += mask_bytes;
  if (contents_.places.try_emplace(place, &*kept).second) contents_.bytes += place_bytes;
}

std::size_t MaskCache::places() const {
  const std::shared_lock lock(mutex_);
  return contents_.places.size();
}

}  // namespace weft::grammar
