#include "weft/engine/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <new>
#include <stdexcept>

#include "weft/engine/text/growth_limit.h"

namespace weft {
namespace {

PCRE2_SPTR as_units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.data());
}

std::string describe(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

// The bytes of the escape, the opening of a class or the plain byte that `text` starts with.
size_t item_length(std::string_view text, bool in_class) {
  if (text.starts_with('\\')) return 2;
  // A class is never empty, so a bracket in its first place is a member.
  if (!in_class && text.starts_with("[]")) return 2;
  if (!in_class && text.starts_with("[^]")) return 3;
  return 1;
}

// PCRE2's \s also takes U+180E, and it has no classes inside classes, so those lose their brackets.
std::string from_oniguruma(std::string_view expression) {
  const auto refuse = [&](std::string_view what) {
    throw std::runtime_error(fmt::format("{} in '{}' is not supported", what, expression));
  };
  std::string result;
  int depth = 0;
  for (std::string_view rest = expression; !rest.empty();) {
    const std::string_view item = rest.substr(0, item_length(rest, depth > 0));
    rest.remove_prefix(item.size());
    if (depth > 0 && item == "&" && rest.starts_with('&')) refuse("the intersection of classes");
    const bool opens = item.starts_with('[');
    const bool closes = item == "]" && depth > 0;
    if (opens) ++depth;
    if (closes) --depth;
    if ((opens && depth > 1) || (closes && depth > 0)) {
      if (opens && rest.find_first_of("^:]") == 0) {
        refuse(fmt::format("a nested class that opens with '{}'", rest.front()));
      }
      if (result.ends_with('-') || rest.starts_with('-')) refuse("a hyphen next to a nested class");
      result += "\\E";  // Means nothing, but ends an escape such as \x4.
    } else {
      result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
    }
  }
  return result;
}

// The scratch memory of one thread's searches.
class Searcher {
 public:
  Searcher() {
    if (!data_ || !context_) throw std::bad_alloc();
    // For backtracking where there is no JIT. PCRE2's default is 20 GB.
    constexpr uint32_t kHeapKibibytes = 64 << 10;
    pcre2_set_heap_limit(context_.get(), kHeapKibibytes);
  }

  // The first match at or after `from`, or an empty view at the end of `text`.
  std::string_view find(const pcre2_code* code, std::string_view text, size_t from) {
    // Published patterns may back out of a whole run of spaces, so PCRE2's default limit of 10
    // million steps gets an allowance for each byte.
    const size_t steps = 10'000'000 + 16 * text.size();
    pcre2_set_match_limit(context_.get(),
                          std::min<size_t>(steps, std::numeric_limits<uint32_t>::max()));
    // The check at loading misses some empty matches, such as that of ((*ACCEPT))a.
    const int result =
        pcre2_match(code, as_units(text), text.size(), from, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY,
                    data_.get(), context_.get());
    if (result == PCRE2_ERROR_NOMATCH) return text.substr(text.size());
    if (result < 0) {
      throw std::invalid_argument("the tokenizer's pattern cannot split this text: " +
                                  describe(result));
    }
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data_.get());
    return text.substr(bounds[0], bounds[1] - bounds[0]);
  }

 private:
  template <typename T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  Owned<pcre2_match_data> data_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr),
                                      pcre2_match_context_free};
};

std::string_view find(const pcre2_code* code, std::string_view text, size_t from) {
  thread_local Searcher searcher;
  return searcher.find(code, text, from);
}

}  // namespace

Pattern Pattern::literal(std::string_view text) {
  return {text, PCRE2_LITERAL};
}

Pattern Pattern::regex(std::string_view expression) {
  return {from_oniguruma(expression), PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C};
}

Pattern::Pattern(std::string_view source, unsigned options) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(
      pcre2_compile(as_units(source), source.size(), options | PCRE2_UTF, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code_) {
    throw std::runtime_error(fmt::format("the pattern '{}' is wrong: {}", source, describe(error)));
  }
  uint32_t matches_empty = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) {
    throw std::runtime_error(fmt::format("the pattern '{}' can match an empty text", source));
  }
  // Where executable memory is forbidden this fails, and PCRE2 interprets the pattern instead.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

std::vector<Pattern::Segment> Pattern::segments(std::string_view text) const {
  std::vector<Segment> result;
  for (size_t at = 0; at < text.size();) {
    const std::string_view match = find(code_.get(), text, at);
    const size_t start = match.data() - text.data();
    if (start > at) result.push_back({text.substr(at, start - at), false});
    if (!match.empty()) result.push_back({match, true});
    at = start + match.size();
  }
  return result;
}

bool Pattern::occurs_in(std::string_view text) const {
  return !text.empty() && !find(code_.get(), text, 0).empty();
}

std::string Pattern::replace_all(std::string_view text, std::string_view replacement) const {
  std::string result;
  GrowthLimit limit(text.size());
  for (const Segment& segment : segments(text)) {
    const std::string_view piece = segment.matches ? replacement : segment.text;
    limit.add(piece.size());
    result += piece;
  }
  return result;
}

}  // namespace weft
