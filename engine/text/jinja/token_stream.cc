#include "weft/engine/text/jinja/token_stream.h"

#include <algorithm>
#include <string>

#include "weft/engine/text/jinja/error.h"

namespace weft::jinja {
namespace {

using enum Token::Type;

constexpr int kDeepestNesting = 128;

std::string describe(const Token& token) {
  switch (token.type) {
    case kEnd:
      return "the end of the template";
    case kTagEnd:
      return "the end of the tag";
    case kString:
      return "a string";
    default:
      return fmt::format("'{}'", token.text);
  }
}

}  // namespace

const Token& TokenStream::peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

bool TokenStream::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.type == kName || token.type == kSymbol) && token.text == word;
}

Token& TokenStream::take() {
  return tokens_[at(kEnd) ? next_ : next_++];
}

bool TokenStream::accept(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void TokenStream::expect(std::string_view word) {
  if (!accept(word)) unexpected(fmt::format("'{}'", word));
}

std::string_view TokenStream::expect_name() {
  if (!at(kName)) unexpected("a name");
  return take().text;
}

void TokenStream::expect_tag_end() {
  if (!at(kTagEnd)) unexpected("the end of the tag");
  take();
}

void TokenStream::unexpected(std::string_view wanted) const {
  fail_at(line(), fmt::format("expected {}, but got {}", wanted, describe(peek())));
}

TokenStream::Level::Level(TokenStream& stream) : stream_(stream) {
  if (stream.depth_ == kDeepestNesting) {
    fail_at(stream.line(), fmt::format("tags or expressions are nested deeper than the limit of {} "
                                       "levels",
                                       kDeepestNesting));
  }
  ++stream.depth_;
}

}  // namespace weft::jinja
