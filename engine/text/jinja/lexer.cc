#include "weft/engine/text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <utility>

#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/unicode.h"
#include "weft/engine/text/utf8.h"

namespace weft::jinja {
namespace {

using enum Token::Type;

constexpr size_t kNowhere = std::string_view::npos;

// Every kind of line end becomes \n, and the last one is dropped.
std::string normalize_lines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i).starts_with("\r\n")) continue;
    text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool is_ascii_digit(char c) {
  return c >= '0' && c <= '9';
}

// What follows the opening of a tag that holds only `word`, from that word's end.
std::optional<std::string_view> after_word(std::string_view tag, std::string_view word) {
  if (!tag.starts_with("{%")) return std::nullopt;
  tag = skip_space(
      tag.substr(tag.substr(2).starts_with('-') || tag.substr(2).starts_with('+') ? 3 : 2));
  if (!tag.starts_with(word)) return std::nullopt;
  tag = skip_space(tag.substr(word.size()));
  const bool closes = tag.starts_with("%}") || tag.starts_with("-%}") || tag.starts_with("+%}");
  return closes ? std::optional(tag) : std::nullopt;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != kNowhere && rest_.substr(tag + 1, 1).find_first_of("{%#") == kNowhere) {
        tag = rest_.find('{', tag + 1);
      }
      read_text(std::min(tag, rest_.size()));
      if (!rest_.empty()) read_tag();
    }
    add(kEnd, "");
    return std::move(tokens_);
  }

 private:
  void add(Token::Type type, std::string text) {
    tokens_.push_back({type, std::move(text), line_});
  }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void skip_to(std::string_view later) { take(rest_.size() - later.size()); }

  bool accept(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    take(prefix.size());
    return true;
  }

  // The text before a tag, or before the end.
  void read_text(size_t size) {
    const size_t offset = source_.size() - rest_.size();
    const bool starts_line = offset == 0 || source_[offset - 1] == '\n';
    std::string_view text = take(size);
    if (rest_.size() > 2 && rest_[2] == '-') {
      text = drop_space(text);
    } else if (rest_.size() > 2 && rest_[1] != '{' && rest_[2] != '+') {
      const size_t line_start = text.rfind('\n') + 1;
      if ((line_start > 0 || starts_line) && skip_space(text.substr(line_start)).empty()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) add(kText, std::string(text));
  }

  void read_tag() {
    if (const auto end = after_word(rest_, "raw")) return read_raw(*end);
    const char kind = take(2)[1];
    if (!accept("-")) accept("+");
    if (kind == '#') return skip_comment();
    add(kind == '{' ? kOutputBegin : kBlockBegin, "");
    read_code(kind == '{' ? "}}" : "%}");
  }

  // Takes the tag's end if it comes next, with the white space that goes with it.
  bool accept_end(std::string_view end) {
    const bool is_block = end != "}}";
    const bool marked = rest_.starts_with('-') || (is_block && rest_.starts_with('+'));
    if (!rest_.substr(marked ? 1 : 0).starts_with(end)) return false;
    const char first = take(marked ? 3 : 2).front();
    if (first == '-') skip_to(skip_space(rest_));
    if (is_block && !marked) accept("\n");
    return true;
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) fail_at(line_, "the comment is never closed");
    take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    accept_end("#}");
  }

  void read_raw(std::string_view tag_end) {
    skip_to(tag_end);
    if (!accept("%}")) accept_end("%}");
    for (size_t tag = rest_.find("{%"); tag != kNowhere; tag = rest_.find("{%", tag + 1)) {
      if (const auto end = after_word(rest_.substr(tag), "endraw")) {
        read_text(tag);
        skip_to(*end);
        accept_end("%}");
        return;
      }
    }
    fail_at(line_, "'raw' has no 'endraw'");
  }

  void read_code(std::string_view end) {
    const int first_line = line_;
    for (int open_brackets = 0;;) {
      skip_to(skip_space(rest_));
      if (rest_.empty()) fail_at(first_line, fmt::format("the tag has no closing '{}'", end));
      const int line = line_;
      // Within brackets, "}}" closes two dicts.
      if (open_brackets <= 0 && accept_end(end)) return tokens_.push_back({kTagEnd, "", line});
      const char c = rest_.front();
      if (c == '\'' || c == '"') {
        read_string();
      } else if (is_ascii_digit(c)) {
        read_number();
      } else if (const size_t size = name_size(); size > 0) {
        add(kName, std::string(take(size)));
      } else {
        if (c == '(' || c == '[' || c == '{') ++open_brackets;
        if (c == ')' || c == ']' || c == '}') --open_brackets;
        read_symbol();
      }
    }
  }

  size_t name_size() const {
    std::string_view after = rest_;
    for (std::string_view ahead = rest_; !ahead.empty(); after = ahead) {
      const char32_t c = take_char(ahead);
      if (c != '_' && !is_letter(c) && !is_digit(c)) break;
    }
    return rest_.size() - after.size();
  }

  void read_symbol() {
    for (const std::string_view symbol : {"**", "//", "==", "!=", "<=", ">="}) {
      if (accept(symbol)) return add(kSymbol, std::string(symbol));
    }
    if (std::string_view("+-*/%~<>=.,:|()[]{}").find(rest_.front()) == kNowhere) {
      fail_at(line_, fmt::format("unexpected character '{}'", first_char(rest_)));
    }
    add(kSymbol, std::string(take(1)));
  }

  // Takes `prefix` and the digits after it, if there are any.
  bool accept_digits(std::string_view prefix, std::string& number) {
    if (!rest_.starts_with(prefix) || rest_.size() == prefix.size() ||
        !is_ascii_digit(rest_[prefix.size()])) {
      return false;
    }
    number += take(rest_.find_first_not_of("0123456789_", prefix.size()));
    return true;
  }

  void read_number() {
    // `a.0.1` is two indices.
    const bool is_index = tokens_.back().type == kSymbol && tokens_.back().text == ".";
    std::string number;
    accept_digits("", number);
    bool is_float = !is_index && accept_digits(".", number);
    for (const std::string_view exponent : {"e", "e+", "e-", "E", "E+", "E-"}) {
      if (!accept_digits(exponent, number)) continue;
      is_float = true;
      break;
    }
    if (number == "0" && rest_.substr(0, 1).find_first_of("xXoObB") == 0) {
      fail_at(line_, "only decimal numbers are supported");
    }
    std::erase(number, '_');
    add(is_float ? kFloat : kInteger, std::move(number));
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) fail_at(first_line, "the string is never closed");
      if (accept("\\")) {
        text += read_escape();
      } else {
        text += take(1);
      }
    }
    add(kString, std::move(text));
  }

  std::string read_escape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (rest_.empty() || accept("\n")) return "";
    if (const size_t index = kLetters.find(rest_.front()); index != kNowhere) {
      take(1);
      return {kMeanings[index]};
    }
    if (accept("x")) return read_code_point(2, 16);
    if (accept("u")) return read_code_point(4, 16);
    if (accept("U")) return read_code_point(8, 16);
    if (rest_.starts_with("N{")) fail_at(line_, "the escape \\N is not supported");
    const size_t octal = std::min<size_t>(rest_.substr(0, 3).find_first_not_of("01234567"), 3);
    return octal > 0 ? read_code_point(octal, 8) : "\\";
  }

  std::string read_code_point(size_t digits, int base) {
    const std::string_view text = take(digits);
    uint32_t c = 0;
    const char* end = std::from_chars(text.data(), text.data() + text.size(), c, base).ptr;
    if (end != text.data() + digits || c > 0x10FFFF || (c >= 0xD800 && c <= 0xDFFF)) {
      fail_at(line_, "an escape in the string names no character");
    }
    return to_utf8(c);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  require_utf8(source, "the template");
  return Lexer(normalize_lines(source)).run();
}

}  // namespace weft::jinja
