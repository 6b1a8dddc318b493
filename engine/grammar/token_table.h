// A model's tokens as a grammar sees them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engine/step/step.h"
#include "weft/engine/text/vocabulary.h"

namespace weft::grammar {

class TokenTable {
 public:
  // `size` is the model's, which may be above or below the tokenizer's.
  TokenTable(const Vocabulary& vocabulary, int size);

  int size() const { return static_cast<int>(spellings_.size()) - 2; }
  // Two tokens past the model's, by which a matcher asks where it is.
  TokenId end_of_answer() const { return size(); }
  TokenId start_of_reasoning() const { return size() + 1; }

  // By id. A token's bytes, unless it is special. One that can never be sampled has none.
  const std::vector<std::string>& spellings() const { return spellings_; }
  // The same with kOpenQuoteByte and kStrayBackslashByte, as the rules expect them.
  std::vector<std::string> spellings_with_stand_ins() const;
  // With each special token in it spelled as that token. Throws Refusal.
  std::string spell_marker(std::string_view text) const;
  // Those whose bytes change at the start of a text.
  const std::vector<TokenId>& unfit_to_open() const { return unfit_to_open_; }
  bool is_text(TokenId id) const;

 private:
  std::vector<std::string> spellings_;
  std::map<std::string, TokenId, std::less<>> specials_;
  std::vector<TokenId> unfit_to_open_;
};

}  // namespace weft::grammar
