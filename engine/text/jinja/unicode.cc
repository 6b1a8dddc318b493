#include "weft/engine/text/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "weft/engine/text/utf8.h"

namespace weft::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

int32_t code(char32_t c) {
  return static_cast<int32_t>(c);
}

utf8proc_category_t category(char32_t c) {
  return utf8proc_category(code(c));
}

bool is_cased(char32_t c) {
  return is_upper(c) || is_lower(c) || category(c) == UTF8PROC_CATEGORY_LT;
}

bool starts_char(char byte) {
  return (byte & 0xC0) != 0x80;
}

// Where character `index` starts, or the text's size.
size_t offset_of(std::string_view text, size_t index, Sandbox& sandbox) {
  if (index >= text.size()) return text.size();
  size_t offset = 0;
  for (size_t seen = 0; offset < text.size(); ++offset) {
    if (starts_char(text[offset]) && seen++ == index) break;
  }
  sandbox.read(offset);
  return offset;
}

// utf8proc maps one character to one. Those that become several, such as ß and the ligatures, are
// the ones that fold to several.
void add_raised(char32_t c, bool title, TextBuilder& out) {
  int32_t folded[4];
  const auto count =
      utf8proc_decompose_char(code(c), folded, std::size(folded), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || is_upper(c)) {
    out.add(to_utf8(title ? utf8proc_totitle(code(c)) : utf8proc_toupper(code(c))));
    return;
  }
  for (int i = 0; i < count; ++i) {
    out.add(to_utf8(title && i > 0 ? folded[i] : utf8proc_toupper(folded[i])));
  }
}

void add_lowered(char32_t c, char32_t previous, std::string_view rest, TextBuilder& out) {
  if (c == U'İ') {
    out.add("i\u0307");
  } else if (c == U'Σ' && is_cased(previous) && (rest.empty() || !is_cased(take_char(rest)))) {
    out.add("ς");
  } else {
    out.add(to_utf8(utf8proc_tolower(code(c))));
  }
}

bool is_raised(Case to, bool first, char32_t previous) {
  switch (to) {
    case Case::kLower:
      return false;
    case Case::kUpper:
      return true;
    case Case::kSentence:
      return first;
    case Case::kTitle:
      return !is_cased(previous);
    case Case::kWords:
      return is_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNowhere;
  }
  return false;
}

}  // namespace

char32_t take_char(std::string_view& text) {
  int32_t c = 0;
  const std::string_view bytes = first_char(text);
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()), std::ssize(bytes), &c);
  text.remove_prefix(bytes.size());
  return static_cast<char32_t>(c);
}

bool is_space(char32_t c) {
  if (c < 0x80) return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ');
  return c == 0x85 || (category(c) >= UTF8PROC_CATEGORY_ZS && category(c) <= UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t c) {
  return category(c) >= UTF8PROC_CATEGORY_LU && category(c) <= UTF8PROC_CATEGORY_LO;
}

bool is_digit(char32_t c) {
  return category(c) == UTF8PROC_CATEGORY_ND;
}

bool is_upper(char32_t c) {
  return category(c) == UTF8PROC_CATEGORY_LU;
}

bool is_lower(char32_t c) {
  return category(c) == UTF8PROC_CATEGORY_LL;
}

bool is_printable(char32_t c) {
  return c == ' ' || (category(c) != UTF8PROC_CATEGORY_CN && category(c) < UTF8PROC_CATEGORY_ZS);
}

size_t count_chars(std::string_view text, Sandbox& sandbox) {
  sandbox.read(text.size());
  return std::ranges::count_if(text, starts_char);
}

std::string_view char_range(std::string_view text, size_t begin, size_t end, Sandbox& sandbox) {
  if (end <= begin) return {};
  text.remove_prefix(offset_of(text, begin, sandbox));
  return text.substr(0, offset_of(text, end - begin, sandbox));
}

size_t find_first(std::string_view text, std::string_view part, Sandbox& sandbox) {
  if (part.empty()) return 0;
  if (part.size() > text.size()) return kNowhere;
  // memmem takes linear time, which string_view::find does not promise.
  const auto* found =
      static_cast<const char*>(memmem(text.data(), text.size(), part.data(), part.size()));
  const size_t offset = found == nullptr ? kNowhere : found - text.data();
  sandbox.read(std::min(offset, text.size()) + part.size());
  return offset;
}

size_t find_last(std::string_view text, std::string_view part, Sandbox& sandbox) {
  if (part.empty()) return text.size();
  if (part.size() > text.size()) return kNowhere;
  for (size_t end = text.size() - part.size() + 1; end > 0;) {
    const size_t offset = text.rfind(part.front(), end - 1);
    sandbox.read(offset == kNowhere ? end : end - offset + part.size());
    if (offset == kNowhere || text.substr(offset).starts_with(part)) return offset;
    end = offset;
  }
  return kNowhere;
}

std::string_view skip_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(take_char(rest));) text = rest;
  return text;
}

std::string_view drop_space(std::string_view text) {
  while (!text.empty()) {
    std::string_view last = last_char(text);
    const size_t size = last.size();
    if (!is_space(take_char(last))) break;
    text.remove_suffix(size);
  }
  return text;
}

Value change_case(std::string_view text, Case to, Sandbox& sandbox) {
  TextBuilder out(sandbox);
  char32_t previous = ' ';
  for (bool first = true; !text.empty(); first = false) {
    sandbox.step();
    const char32_t c = take_char(text);
    if (is_raised(to, first, previous)) {
      add_raised(c, to == Case::kSentence || to == Case::kTitle, out);
    } else {
      add_lowered(c, previous, text, out);
    }
    previous = c;
  }
  return out.finish();
}

}  // namespace weft::jinja
