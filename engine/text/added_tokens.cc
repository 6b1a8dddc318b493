#include "weft/engine/text/added_tokens.h"

#include <utility>

#include "weft/engine/text/pattern.h"
#include "weft/engine/text/utf8.h"

namespace weft {
namespace {

bool is_word(std::string_view character) {
  static const Pattern word =
      Pattern::regex(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return word.occurs_in(character);
}

bool is_space(std::string_view character) {
  static const Pattern space = Pattern::regex(R"(\s)");
  return space.occurs_in(character);
}

std::string_view strip_front(std::string_view text) {
  while (is_space(first_char(text))) text.remove_prefix(first_char(text).size());
  return text;
}

std::string_view strip_back(std::string_view text) {
  while (is_space(last_char(text))) text.remove_suffix(last_char(text).size());
  return text;
}

}  // namespace

void AddedTokens::add(AddedToken token) {
  if (token.content.empty()) return;
  size_t node = 0;
  for (const char byte : token.content) {
    node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
    if (node == trie_.size()) trie_.emplace_back();
  }
  trie_[node].token = std::move(token);
}

const AddedToken* AddedTokens::longest_prefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  const TrieNode* node = trie_.data();
  for (const char byte : text) {
    const auto child = node->children.find(byte);
    if (child == node->children.end()) break;
    node = &trie_[child->second];
    if (node->token) longest = &*node->token;
  }
  return longest;
}

std::vector<AddedTokens::Piece> AddedTokens::split(std::string_view text) const {
  std::vector<Piece> pieces;
  // The search goes on right after a token, even where the token has taken white space along.
  size_t taken = 0;
  // Kept, since a token that is itself white space would otherwise read a long run many times.
  size_t spaces_end = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_prefix(text.substr(at));
    if (token == nullptr) {
      ++at;
      continue;
    }
    const size_t start = std::exchange(at, at + token->content.size());
    const std::string_view after = text.substr(at);
    if (token->single_word &&
        (is_word(last_char(text.substr(0, start))) || is_word(first_char(after)))) {
      continue;
    }
    std::string_view before = taken < start ? text.substr(taken, start - taken) : "";
    if (token->lstrip) before = strip_back(before);
    if (!before.empty()) pieces.push_back({.text = before});
    pieces.push_back({.id = token->id});
    if (token->rstrip && spaces_end < at) spaces_end = text.size() - strip_front(after).size();
    taken = token->rstrip ? spaces_end : at;
  }
  if (taken < text.size()) pieces.push_back({.text = text.substr(taken)});
  return pieces;
}

}  // namespace weft
