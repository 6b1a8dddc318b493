// Free text up to a marker. As rules, each byte of the marker would take a scan of the vocabulary.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "weft/engine/grammar/token_table.h"

namespace weft::grammar {

inline void set_allowed(std::span<std::uint32_t> mask, TokenId token, bool is_allowed) {
  const std::uint32_t bit = std::uint32_t{1} << (token % 32);
  mask[token / 32] = is_allowed ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

// A place is how many bytes of the marker the text ends with.
class Reasoning {
 public:
  // `marker` is as `tokens` spells it.
  Reasoning(std::string marker, const TokenTable& tokens);

  bool has_ended(std::size_t place) const { return place == marker_.size(); }
  std::size_t after(std::size_t place, TokenId token) const;
  void fill(std::size_t place, std::span<std::uint32_t> mask) const;
  std::size_t bytes() const { return (allowed_.size() + finishers_.size()) * sizeof(TokenId); }

 private:
  std::string marker_;
  const TokenTable& tokens_;
  std::vector<std::uint32_t> allowed_;  // At place 0.
  // Those that can finish the marker and go on with more than newlines, which no grammar checks.
  std::vector<TokenId> finishers_;
};

}  // namespace weft::grammar
