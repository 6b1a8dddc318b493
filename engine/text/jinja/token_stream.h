// The parsers' place in the tokens. Whatever fails here throws std::invalid_argument with the line.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "weft/engine/text/jinja/lexer.h"

namespace weft::jinja {

class TokenStream {
 public:
  explicit TokenStream(std::span<Token> tokens) : tokens_(tokens) {}

  const Token& peek(size_t ahead = 0) const;
  int line() const { return peek().line; }
  bool at(Token::Type type) const { return peek().type == type; }
  // `word` is a keyword or a symbol.
  bool at(std::string_view word, size_t ahead = 0) const;

  Token& take();
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string_view expect_name();
  void expect_tag_end();
  [[noreturn]] void unexpected(std::string_view wanted) const;

  // The tokens taken so far.
  std::span<const Token> taken() const { return tokens_.first(next_); }

  // One level of recursion, for as long as it lives.
  class Level {
   public:
    explicit Level(TokenStream& stream);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --stream_.depth_; }

   private:
    TokenStream& stream_;
  };

 private:
  std::span<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace weft::jinja
