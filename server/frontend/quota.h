// An amount, such as of memory, of which requests hold shares.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

namespace weft {

// Any thread may call.
class Quota {
 public:
  // Gives its amount back when the last copy ends, which may be after the quota has.
  using Share = std::shared_ptr<void>;

  explicit Quota(std::size_t total) : total_(total) {}

  // Null if so much is not left.
  Share take(std::size_t amount);

  std::size_t total() const { return total_; }
  std::size_t in_use() const { return *in_use_; }

 private:
  std::size_t total_;
  std::shared_ptr<std::atomic<std::size_t>> in_use_ = std::make_shared<std::atomic<std::size_t>>();
};

}  // namespace weft
