#include "weft/engine/grammar/reasoning.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace weft::grammar {
namespace {

// Whether `token` starts with `rest` and has more than newlines after it.
bool overruns(std::string_view token, std::string_view rest) {
  return token.starts_with(rest) && token.find_first_not_of('\n', rest.size()) != token.npos;
}

}  // namespace

Reasoning::Reasoning(std::string marker, const TokenTable& tokens)
    : marker_(std::move(marker)), tokens_(tokens), allowed_((tokens.size() + 31) / 32) {
  const std::string_view whole = marker_;
  for (TokenId id = 0; id < tokens.size(); ++id) {
    const std::string_view token = tokens.spellings()[id];
    if (!tokens.is_text(id)) {
      set_allowed(allowed_, id, !token.empty() && whole.find(token) != whole.npos);
      continue;
    }
    const std::size_t start = token.find(whole);
    set_allowed(allowed_, id, start == token.npos || !overruns(token.substr(start), whole));
    for (std::size_t size = 1; size < std::min(token.size(), whole.size()); ++size) {
      if (!overruns(token, whole.substr(whole.size() - size))) continue;
      finishers_.push_back(id);
      break;
    }
  }
}

std::size_t Reasoning::after(std::size_t place, TokenId token) const {
  const std::string text = marker_.substr(0, place) + tokens_.spellings()[token];
  if (text.find(marker_) != text.npos) return marker_.size();
  std::size_t size = std::min(text.size(), marker_.size());
  while (!text.ends_with(std::string_view(marker_).substr(0, size))) --size;
  return size;
}

void Reasoning::fill(std::size_t place, std::span<std::uint32_t> mask) const {
  std::ranges::copy(allowed_, mask.begin());
  if (place == 0) return;
  for (const TokenId id : finishers_) {
    const std::string text = marker_.substr(0, place) + tokens_.spellings()[id];
    const std::size_t start = text.find(marker_);
    if (start != text.npos && overruns(text.substr(start), marker_)) set_allowed(mask, id, false);
  }
}

}  // namespace weft::grammar
