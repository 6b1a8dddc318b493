#include "weft/server/frontend/served_model.h"

#include <algorithm>

#include "weft/engine/text/utf8.h"
#include "weft/engine/text/vocabulary.h"

namespace weft {

bool ServedModel::is_named(std::string_view wanted) const {
  return wanted == name || std::ranges::count(aliases, wanted) > 0;
}

std::string_view ServedModel::token_bytes(TokenId id) const {
  const Vocabulary::Token* token = tokenizer ? tokenizer->vocabulary().find(id) : nullptr;
  return token ? token->bytes : std::string_view();
}

std::string ServedModel::token_text(TokenId id) const {
  std::string bytes(token_bytes(id));
  std::string text = take_text(bytes);
  if (!bytes.empty()) text += kReplacementChar;
  return text;
}

}  // namespace weft
