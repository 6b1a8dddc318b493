// The KV blocks of the device: who uses them, and which prefix each holds. A block that nobody uses
// keeps its prefix until its room is needed.
#pragma once

#include <compare>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engine/step/step.h"

namespace weft {

// Only narrows the search: a hit needs equal tokens, an equal prefix and an equal salt.
using TokenDigest = std::uint64_t (*)(std::span<const TokenId>);
std::uint64_t digest_of(std::span<const TokenId> tokens);

class BlockPool {
 public:
  // The content of a full block.
  struct Content {
    std::optional<BlockId> after;  // The published block before it.
    std::vector<TokenId> tokens;
    std::string_view salt;
  };

  BlockPool(int size, TokenDigest digest) : size_(size), digest_(digest), buckets_(2 * size + 1) {}

  int in_use() const { return in_use_; }
  int cached() const { return static_cast<int>(unused_.size()); }
  int available() const { return size_ - in_use_; }
  bool is_used(BlockId block) const { return blocks_[block].users > 0; }

  // An empty block, or else the one unused for longest. One must be available.
  BlockId take();
  void share(BlockId block);
  // A sequence's blocks go last one first, so that no prefix is evicted before what follows it.
  void release(std::span<const BlockId> blocks);

  // `step` is the last one that writes the block.
  void publish(BlockId block, Content content, StepId step);
  StepId written_in(BlockId block) const { return blocks_[block].written_in; }
  std::optional<BlockId> find(Content content) const;

 private:
  // Stands for a run of full blocks and its salt. Never used for another.
  using PrefixId = std::uint64_t;

  struct Key {
    std::uint64_t digest = 0;
    PrefixId after = 0;  // 0 for a first block.
    std::vector<TokenId> tokens;
    std::string salt;  // Of a first block.

    auto operator<=>(const Key&) const = default;
  };
  // A tree, because one prefix may be followed by any number of blocks. Sequences that computed the
  // same block side by side each have an entry.
  using Bucket = std::multimap<Key, BlockId>;

  struct Block {
    int users = 0;
    PrefixId prefix = 0;  // Up to its end; 0 unless it is published.
    StepId written_in = 0;
    Bucket::iterator entry{};
    std::list<BlockId>::iterator place{};  // In unused_.
  };

  Key key_of(Content content) const;
  // Prefixes are numbered as they come, so the buckets that a step uses lie close together.
  std::size_t bucket_of(const Key& key) const {
    return (key.after != 0 ? key.after : key.digest) % buckets_.size();
  }

  int size_;
  TokenDigest digest_;
  int in_use_ = 0;
  std::vector<Block> blocks_;  // Those that have ever been taken.
  std::vector<BlockId> empty_;
  std::list<BlockId> unused_;  // The published ones, the next to be evicted first.
  std::vector<Bucket> buckets_;
  PrefixId last_prefix_ = 0;
};

}  // namespace weft
