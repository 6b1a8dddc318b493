// The bytes that each token adds to a text, with the tokenizer's decoder already applied.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace weft {

class Vocabulary {
 public:
  struct Token {
    std::string bytes{};          // May start or end inside a character.
    std::string opening_bytes{};  // At the start of a text, where some decoders drop a space.
    bool special = false;
  };

  explicit Vocabulary(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  int32_t size() const { return static_cast<int32_t>(tokens_.size()); }

  // Null if `id` names no token.
  const Token* find(int32_t id) const {
    return id < 0 || id >= size() || tokens_[id].bytes.empty() ? nullptr : &tokens_[id];
  }

 private:
  std::vector<Token> tokens_;
};

}  // namespace weft
