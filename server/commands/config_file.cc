#include "weft/server/commands/config_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string_view>

namespace weft {
namespace {

constexpr std::string_view kBlank = " \t";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

std::string_view trim(std::string_view text) {
  const std::size_t first = text.find_first_not_of(kBlank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlank) - first + 1);
}

bool is_blank_or_comment(std::string_view text) {
  return trim(text).empty() || trim(text).starts_with('#');
}

void expect(bool well_formed) {
  if (!well_formed)
    throw std::invalid_argument("expected `key: value` or `key = value` on one line");
}

// Each take function removes what it has read from the front of `text`.

bool take(std::string_view& text, char wanted) {
  if (!text.starts_with(wanted)) return false;
  text.remove_prefix(1);
  return true;
}

char take_char(std::string_view& text) {
  expect(!text.empty());
  const char first = text.front();
  text.remove_prefix(1);
  return first;
}

// Ends at LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  take(text, '\r');
  take(text, '\n');
  return line;
}

char unescape(char letter) {
  constexpr std::string_view kLetters = "nrt\"\\";
  constexpr std::string_view kMeanings = "\n\r\t\"\\";
  const std::size_t index = kLetters.find(letter);
  if (index != std::string_view::npos) return kMeanings[index];
  // No error here quotes any part of a value, which may be a secret.
  throw std::invalid_argument("unknown escape; single quotes keep a backslash");
}

std::string take_quoted(std::string_view& text) {
  const char quote = take_char(text);
  std::string value;
  while (true) {
    const char next = take_char(text);
    // In YAML, '' stands for one single quote.
    if (next == quote && (quote == '"' || !take(text, quote))) return value;
    value += next == '\\' && quote == '"' ? unescape(take_char(text)) : next;
  }
}

// Unless quoted, it ends at a comment or at one of `ends`. Null adds nothing to `values`.
void take_value(std::string_view& text, std::string_view ends, std::vector<std::string>& values) {
  if (text.starts_with('"') || text.starts_with('\'')) {
    values.push_back(take_quoted(text));
  } else {
    const std::string_view bare = trim(
        text.substr(0, std::min({text.find_first_of(ends), text.find(" #"), text.find("\t#")})));
    expect(!is_blank_or_comment(bare) && !bare.starts_with('['));
    text.remove_prefix(bare.size());
    if (bare != "null" && bare != "Null" && bare != "NULL" && bare != "~")
      values.emplace_back(bare);
  }
  text = trim(text);
}

ConfigEntry parse_entry(std::string_view text, int line) {
  const std::size_t separator = text.find_first_of(":=");
  ConfigEntry entry{.key = std::string(trim(text.substr(0, separator))), .line = line};
  expect(separator != std::string_view::npos && !entry.key.empty());
  std::ranges::replace(entry.key, '_', '-');

  text = trim(text.substr(separator + 1));
  entry.is_list = take(text, '[');
  if (entry.is_list) {
    for (text = trim(text); !take(text, ']'); text = trim(text)) {
      take_value(text, ",]", entry.values);
      expect(take(text, ',') || text.starts_with(']'));
    }
  } else {
    take_value(text, "", entry.values);
  }
  expect(is_blank_or_comment(text));
  return entry;
}

}  // namespace

std::vector<ConfigEntry> read_config_file(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file || std::filesystem::is_directory(path)) {
    throw std::invalid_argument(fmt::format("cannot read the config file {}", path.string()));
  }
  const std::string content(std::istreambuf_iterator<char>(file), {});
  std::string_view rest = content;
  if (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());

  std::vector<ConfigEntry> entries;
  for (int line = 1; !rest.empty(); ++line) {
    const std::string_view text = take_line(rest);
    if (is_blank_or_comment(text) || trim(text) == "---") continue;
    try {
      entries.push_back(parse_entry(text, line));
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("{}:{}: {}", path.string(), line, error.what()));
    }
  }
  return entries;
}

}  // namespace weft
