// Why a group of ranks ended.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

namespace weft {

// Only the first reason counts, since the others follow from it.
class GroupEnded : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    kRequest,
    kFailure,
    kLoss,  // A rank went without saying why.
  };

  static GroupEnded by_request() { return {"the server is shutting down", Kind::kRequest, {}}; }
  static GroupEnded by_failure(const std::string& cause) { return {cause, Kind::kFailure, {}}; }
  static GroupEnded by_failure_of(int rank, const std::string& cause) {
    return {"rank " + std::to_string(rank) + " failed: " + cause, Kind::kFailure, rank};
  }
  static GroupEnded by_loss_of(int rank) {
    return {"rank " + std::to_string(rank) + " was lost", Kind::kLoss, rank};
  }

  Kind kind() const { return kind_; }
  // The one to blame, if that is known.
  std::optional<int> rank() const { return rank_; }

 private:
  GroupEnded(const std::string& cause, Kind kind, std::optional<int> rank)
      : std::runtime_error(cause), kind_(kind), rank_(rank) {}

  Kind kind_;
  std::optional<int> rank_;
};

}  // namespace weft
