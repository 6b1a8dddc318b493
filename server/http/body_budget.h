// Bounds the memory that the bodies of all requests take together.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "weft/server/http/limits.h"

namespace weft::http {

class BodyBudget {
 public:
  // A request's body, and the share of the budget that it holds until it ends, on any thread.
  class Body {
   public:
    explicit Body(std::shared_ptr<BodyBudget> budget) : budget_(std::move(budget)) {}
    Body(const Body&) = delete;
    Body& operator=(const Body&) = delete;
    ~Body() { budget_->used_ -= held_; }

    bool could_grow_to(std::size_t size) const {
      return budget_->used_ - held_ + counted(size) <= budget_->limits_.buffered_body_bytes;
    }

    // Only one thread may grow the bodies of a budget.
    void grow_to(std::size_t size) {
      budget_->used_ += counted(size) - held_;
      held_ = counted(size);
    }

    std::string bytes;

   private:
    std::size_t counted(std::size_t size) const {
      return size - std::min(size, budget_->limits_.free_body_bytes);
    }

    std::shared_ptr<BodyBudget> budget_;
    std::size_t held_ = 0;
  };

  explicit BodyBudget(const Limits& limits) : limits_(limits) {}

 private:
  Limits limits_;
  std::atomic<std::size_t> used_ = 0;
};

}  // namespace weft::http
