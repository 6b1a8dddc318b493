#include "weft/engine/text/bpe.h"

#include <fmt/core.h>

#include <algorithm>
#include <queue>
#include <stdexcept>
#include <tuple>

#include "weft/engine/text/byte_spelling.h"
#include "weft/engine/text/utf8.h"

namespace weft {
namespace {

// Marks a symbol that its left neighbour has absorbed. No merge names it.
constexpr int32_t kAbsorbed = -1;

uint64_t pair_key(uint32_t left, uint32_t right) {
  return uint64_t{left} << 32 | right;
}

}  // namespace

Bpe::Bpe(const BpeOptions& options)
    : ids_(options.vocab.begin(), options.vocab.end(), options.vocab.size()),
      fuse_unk_(options.fuse_unk),
      ignore_merges_(options.ignore_merges) {
  const auto id_of = [&](std::string_view token) {
    if (const auto id = find(token)) return *id;
    throw std::runtime_error(
        fmt::format("the model uses the token '{}', which is not in its vocabulary", token));
  };
  for (const auto& [token, id] : options.vocab) {
    longest_token_bytes_ = std::max(longest_token_bytes_, token.size());
  }
  merges_.reserve(options.merges.size());
  for (int32_t rank = 0; const auto& [left, right] : options.merges) {
    merges_[pair_key(id_of(left), id_of(right))] = {rank++, id_of(left + right)};
  }
  if (options.unk_token) unk_id_ = id_of(*options.unk_token);
  if (options.byte_fallback) {
    for (int byte = 0; byte < 256; ++byte) byte_ids_[byte] = find(to_byte_token(byte));
  }
}

void Bpe::encode(std::string_view word, std::vector<int32_t>& ids) const {
  if (const auto whole = ignore_merges_ ? find(word) : std::nullopt) return ids.push_back(*whole);
  std::vector<int32_t> symbols = characters(word);
  merge(symbols);
  ids.insert(ids.end(), symbols.begin(), symbols.end());
}

size_t Bpe::fewest_tokens(std::string_view word) const {
  // Symbols are counted rather than bytes, since unknown characters may fuse or vanish.
  return word.size() < longest_token_bytes_ ? 0 : characters(word).size() / longest_token_bytes_;
}

std::optional<int32_t> Bpe::find(std::string_view token) const {
  const auto found = ids_.find(token);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

const Bpe::Merge* Bpe::find_merge(int32_t left, int32_t right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

std::vector<int32_t> Bpe::characters(std::string_view word) const {
  std::vector<int32_t> symbols;
  symbols.reserve(word.size());
  // As in the `tokenizers` library, byte tokens neither end a run of unknown characters nor wait
  // for its token.
  bool unknown = false;
  const auto end_unknown = [&] {
    if (std::exchange(unknown, false)) symbols.push_back(*unk_id_);
  };
  const auto byte_id = [&](uint8_t byte) { return byte_ids_[byte]; };
  while (!word.empty()) {
    const std::string_view character = first_char(word);
    word.remove_prefix(character.size());
    if (const auto id = find(character)) {
      end_unknown();
      symbols.push_back(*id);
    } else if (std::ranges::all_of(character, [&](char c) { return byte_id(c).has_value(); })) {
      for (const char c : character) symbols.push_back(*byte_id(c));
    } else if (unk_id_) {
      if (!fuse_unk_) end_unknown();
      unknown = true;
    }
  }
  end_unknown();
  return symbols;
}

// The symbols form a linked list, and a heap holds each pair that could merge when it was formed.
void Bpe::merge(std::vector<int32_t>& symbols) const {
  struct Links {
    int64_t previous;
    int64_t next;
  };
  const int64_t count = std::ssize(symbols);
  std::vector<Links> links(count);
  for (int64_t i = 0; i < count; ++i) links[i] = {i - 1, i + 1};

  const auto merge_at = [&](int64_t left) {
    const bool has_pair = left >= 0 && links[left].next < count;
    return has_pair ? find_merge(symbols[left], symbols[links[left].next]) : nullptr;
  };
  using Candidate = std::tuple<int32_t, int64_t, int32_t>;  // Rank, position, resulting id.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](int64_t left) {
    if (const Merge* found = merge_at(left)) candidates.emplace(found->rank, left, found->id);
  };

  for (int64_t i = 0; i < count; ++i) consider(i);
  while (!candidates.empty()) {
    const auto [rank, left, id] = candidates.top();
    candidates.pop();
    const Merge* current = merge_at(left);
    if (current == nullptr || current->id != id) continue;

    const int64_t right = links[left].next;
    symbols[left] = id;
    symbols[right] = kAbsorbed;
    links[left].next = links[right].next;
    if (links[left].next < count) links[links[left].next].previous = left;
    consider(links[left].previous);
    consider(left);
  }
  std::erase(symbols, kAbsorbed);
}

}  // namespace weft
