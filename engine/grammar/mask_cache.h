// Masks by the place that they were worked out for. Inside a string, xgrammar tries some hundred
// tokens for each mask, and answers in one format keep passing the same places.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <shared_mutex>
#include <span>
#include <string>
#include <unordered_map>

namespace weft::grammar {

// Any thread may call. When it is full, the oldest places go.
class MaskCache {
 public:
  explicit MaskCache(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  // Fills `mask` if it returns true. All masks have one size.
  bool find(const std::string& place, std::span<std::uint32_t> mask) const;
  void keep(const std::string& place, std::span<const std::uint32_t> mask);

  std::size_t places() const;

 private:
  // With the number of places that have each. They are far fewer than the places.
  using Masks = std::unordered_map<std::string, int>;

  void drop_oldest();

  std::size_t max_bytes_;
  mutable std::shared_mutex mutex_;
  Masks masks_;
  std::unordered_map<std::string, Masks::value_type*> places_;
  std::deque<const std::string*> by_age_;  // The keys of places_.
  std::size_t bytes_ = 0;
};

}  // namespace weft::grammar
