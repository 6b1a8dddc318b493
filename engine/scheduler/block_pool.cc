#include "weft/engine/scheduler/block_pool.h"

#include <utility>

namespace weft {

std::uint64_t digest_of(std::span<const TokenId> tokens) {
  const auto* bytes = reinterpret_cast<const char*>(tokens.data());
  return std::hash<std::string_view>()({bytes, tokens.size_bytes()});
}

BlockId BlockPool::take() {
  auto block = static_cast<BlockId>(blocks_.size());
  if (!empty_.empty()) {
    block = empty_.back();
    empty_.pop_back();
  } else if (block < size_) {
    blocks_.emplace_back();
  } else {
    block = unused_.front();
    unused_.pop_front();
    const Bucket::iterator entry = blocks_[block].entry;
    buckets_[bucket_of(entry->first)].erase(entry);
  }
  blocks_[block] = {.users = 1};
  ++in_use_;
  return block;
}

void BlockPool::share(BlockId block) {
  if (blocks_[block].users++ > 0) return;
  unused_.erase(blocks_[block].place);
  ++in_use_;
}

void BlockPool::release(std::span<const BlockId> blocks) {
  for (std::size_t i = blocks.size(); i-- > 0;) {
    Block& block = blocks_[blocks[i]];
    if (--block.users > 0) continue;
    --in_use_;
    if (block.prefix == 0) {
      empty_.push_back(blocks[i]);
    } else {
      block.place = unused_.insert(unused_.end(), blocks[i]);
    }
  }
}

void BlockPool::publish(BlockId block, Content content, StepId step) {
  Key key = key_of(std::move(content));
  Bucket& bucket = buckets_[bucket_of(key)];
  const auto next = bucket.lower_bound(key);
  const bool known = next != bucket.end() && next->first == key;
  blocks_[block].prefix = known ? blocks_[next->second].prefix : ++last_prefix_;
  blocks_[block].written_in = step;
  blocks_[block].entry = bucket.emplace_hint(next, std::move(key), block);
}

std::optional<BlockId> BlockPool::find(Content content) const {
  const Key key = key_of(std::move(content));
  const Bucket& bucket = buckets_[bucket_of(key)];
  const auto found = bucket.find(key);
  return found == bucket.end() ? std::nullopt : std::optional(found->second);
}

BlockPool::Key BlockPool::key_of(Content content) const {
  return {.digest = digest_(content.tokens),
          .after = content.after ? blocks_[*content.after].prefix : 0,
          .tokens = std::move(content.tokens),
          .salt = std::string(content.after ? "" : content.salt)};
}

}  // namespace weft
