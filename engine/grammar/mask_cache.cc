#include "weft/engine/grammar/mask_cache.h"

#include <cstring>
#include <mutex>
#include <utility>

namespace weft::grammar {
namespace {

// With its node, its bucket and the allocator's headers.
std::size_t bytes_of(const std::string& key) {
  return key.size() + 96;
}

}  // namespace

bool MaskCache::find(const std::string& place, std::span<std::uint32_t> mask) const {
  const std::shared_lock lock(mutex_);
  const auto found = places_.find(place);
  if (found == places_.end()) return false;
  std::memcpy(mask.data(), found->second->first.data(), mask.size_bytes());
  return true;
}

void MaskCache::keep(const std::string& place, std::span<const std::uint32_t> mask) {
  std::string bits(reinterpret_cast<const char*>(mask.data()), mask.size_bytes());
  const std::lock_guard lock(mutex_);
  if (places_.contains(place)) return;
  auto& kept = *masks_.try_emplace(std::move(bits)).first;
  by_age_.push_back(&places_.emplace(place, &kept).first->first);
  bytes_ += bytes_of(place) + (kept.second++ == 0 ? bytes_of(kept.first) : 0);
  while (bytes_ > max_bytes_) drop_oldest();
}

void MaskCache::drop_oldest() {
  const auto place = places_.find(*by_age_.front());
  auto& [bits, users] = *place->second;
  bytes_ -= bytes_of(place->first);
  if (--users == 0) {
    bytes_ -= bytes_of(bits);
    masks_.erase(masks_.find(bits));
  }
  places_.erase(place);
  by_age_.pop_front();
}

std::size_t MaskCache::places() const {
  const std::shared_lock lock(mutex_);
  return places_.size();
}

}  // namespace weft::grammar
