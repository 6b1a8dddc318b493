// Masks by the place that they were worked out for. Inside a string, xgrammar tries some hundred
// tokens for each mask, and answers in one format keep passing the same places.
#pragma once

#include <cstddef>
#include <cstdint>
#include <shared_mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>

namespace weft::grammar {

// Any thread may call. When it is full, it starts anew.
class MaskCache {
 public:
  explicit MaskCache(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  // Fills `mask` if it returns true. All masks have one size.
  bool find(const std::string& place, std::span<std::uint32_t> mask) const;
  void keep(const std::string& place, std::span<const std::uint32_t> mask);

  std::size_t places() const;

 private:
  struct Contents {
    std::unordered_set<std::string> masks{};  // Far fewer than the places.
    std::unordered_map<std::string, const std::string*> places{};
    std::size_t bytes = 0;
  };

  std::size_t max_bytes_;
  mutable std::shared_mutex mutex_;
  Contents contents_;
};

}  // namespace weft::grammar
