#include "weft/engine/weights/grouping.h"

#include <algorithm>
#include <map>
#include <optional>

namespace weft {
namespace {

constexpr int kGroupSizes[] = {128, 64, 32, 16};

// The stored group of each input of the shard. Padding goes with the last.
std::vector<int> stored_groups(const StoredLayer& layer, const Share& inputs) {
  std::vector<int> groups;
  for (int k = inputs.range.begin; k < inputs.range.end; ++k) {
    groups.push_back(layer.group_of_input.empty() ? k / layer.scheme.group
                                                  : layer.group_of_input[k]);
  }
  const int last = groups.back();
  groups.resize(inputs.padded, last);
  return groups;
}

std::optional<Grouping> in_runs(const std::vector<int>& groups, int size) {
  Grouping grouping{.group = size, .sources = {}};
  for (int k = 0; k < std::ssize(groups); ++k) {
    if (k % size == 0) grouping.sources.push_back(groups[k]);
    if (groups[k] != grouping.sources.back()) return std::nullopt;
  }
  return grouping;
}

Grouping reordered(const std::vector<int>& groups, int code_bits) {
  std::map<int, std::vector<std::int32_t>> members;
  for (int k = 0; k < std::ssize(groups); ++k) members[groups[k]].push_back(k);
  const auto bits_per_output = [&](int size) {
    constexpr int kScaleAndZeroBits = 32;
    std::int64_t runs = 0;
    for (const auto& [group, inputs] : members) runs += ceil_div(std::ssize(inputs), size);
    return runs * (size * code_bits + kScaleAndZeroBits);
  };
  Grouping grouping{.group = std::ranges::min(kGroupSizes, {}, bits_per_output), .sources = {}};
  for (const auto& [group, inputs] : members) {
    grouping.order.insert(grouping.order.end(), inputs.begin(), inputs.end());
    grouping.order.resize(round_up(std::ssize(grouping.order), grouping.group), -1);
    grouping.sources.resize(grouping.order.size() / grouping.group, group);
  }
  return grouping;
}

}  // namespace

Grouping group_inputs(const StoredLayer& layer, const Share& inputs) {
  if (layer.scheme.group == 0 || inputs.range.empty()) return {};
  const std::vector<int> groups = stored_groups(layer, inputs);
  if (std::ranges::count(groups, groups.front()) == std::ssize(groups)) {
    return {.sources = {groups.front()}};
  }
  for (const int size : kGroupSizes) {
    if (std::optional<Grouping> grouping = in_runs(groups, size)) return *std::move(grouping);
  }
  return reordered(groups, layer.codes.bits <= 4 ? 4 : 8);
}

}  // namespace weft
