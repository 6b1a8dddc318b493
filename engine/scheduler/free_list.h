// Hands out the numbers below a limit, each to one owner at a time: slots and host blocks.
#pragma once

#include <numeric>
#include <vector>

namespace weft {

class FreeList {
 public:
  explicit FreeList(int size) : free_(size) { std::iota(free_.rbegin(), free_.rend(), 0); }

  int available() const { return static_cast<int>(free_.size()); }

  // One must be available.
  int take() {
    const int number = free_.back();
    free_.pop_back();
    return number;
  }

  void put_back(int number) { free_.push_back(number); }

 private:
  std::vector<int> free_;
};

}  // namespace weft
