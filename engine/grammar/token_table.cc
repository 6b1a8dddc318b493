#include "weft/engine/grammar/token_table.h"

#include <algorithm>

#include "weft/engine/grammar/rules.h"
#include "weft/engine/text/utf8.h"

namespace weft::grammar {
namespace {

bool has_reserved_byte(std::string_view bytes) {
  return std::ranges::any_of(bytes, [](unsigned char byte) { return byte <= kLastReservedByte; });
}

bool may_follow_string(std::string_view bytes) {
  const std::size_t first = bytes.find_first_not_of(" \n\t");
  const std::size_t value = bytes.find_first_not_of(" \n\t,:[]{}");
  const auto is_among = [&](std::size_t place, std::string_view marks) {
    return place == bytes.npos || marks.find(bytes[place]) != marks.npos;
  };
  const bool has_blank_line = bytes.find("\n\n") < bytes.find_first_of("]}");
  return is_among(first, ",:]}") && is_among(value, "\"-0123456789tfn") && !has_blank_line;
}

bool may_follow_backslash(std::string_view bytes) {
  return bytes.empty() || bytes.find_first_of(R"("\/bfnrtu)") == 0;
}

}  // namespace

TokenTable::TokenTable(const Vocabulary& vocabulary, int size) : spellings_(size) {
  for (TokenId id = 0; id < size; ++id) {
    const Vocabulary::Token* token = vocabulary.find(id);
    if (token == nullptr) continue;
    if (token->special) {
      spellings_[id] = kMarkerByte + std::to_string(id) + ';';
      specials_.emplace(token->bytes, id);
    } else if (!has_reserved_byte(token->bytes)) {
      spellings_[id] = token->bytes;
      if (token->opening_bytes != token->bytes) unfit_to_open_.push_back(id);
    }
  }
  spellings_.push_back({kEndByte});
  spellings_.push_back({kMarkerByte, '!'});
}

std::vector<std::string> TokenTable::spellings_with_stand_ins() const {
  std::vector<std::string> all = spellings_;
  for (std::string& token : all) {
    for (std::size_t at = 0; at < token.size(); ++at) {
      const std::string_view rest = std::string_view(token).substr(at + 1);
      if (token[at] == '"' && !may_follow_string(rest)) token[at] = kOpenQuoteByte;
      if (token[at] == '\\' && !may_follow_backslash(rest)) token[at] = kStrayBackslashByte;
    }
  }
  return all;
}

std::string TokenTable::spell_marker(std::string_view text) const {
  if (text.size() > kMaxMarkerBytes || has_reserved_byte(text)) {
    throw Refusal("a name or marker is too long, or has a control character");
  }
  require_utf8(text, "a name or marker");
  std::string spelled;
  while (!text.empty()) {
    auto longest = specials_.end();
    for (std::size_t size = 1; size <= text.size(); ++size) {
      const auto next = specials_.lower_bound(text.substr(0, size));
      if (next == specials_.end() || !next->first.starts_with(text.substr(0, size))) break;
      if (next->first.size() == size) longest = next;
    }
    const std::string_view taken = longest == specials_.end() ? first_char(text) : longest->first;
    spelled += longest == specials_.end() ? taken : spellings_[longest->second];
    text.remove_prefix(taken.size());
  }
  return spelled;
}

bool TokenTable::is_text(TokenId id) const {
  return id < size() && !spellings_[id].empty() && spellings_[id].front() != kMarkerByte;
}

}  // namespace weft::grammar
