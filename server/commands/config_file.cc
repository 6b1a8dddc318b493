#include "weft/server/commands/config_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <string_view>

namespace weft {
namespace {

constexpr std::string_view kBlank = " \t\r";

std::string_view trim(std::string_view text) {
  const std::size_t first = text.find_first_not_of(kBlank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlank) - first + 1);
}

bool is_blank_or_comment(std::string_view text) {
  return trim(text).empty() || trim(text).starts_with('#');
}

std::optional<std::string> parse_value(std::string_view text) {
  if (is_blank_or_comment(text)) return std::nullopt;
  if (text.starts_with('"') || text.starts_with('\'') || text.starts_with('[')) {
    const bool is_list = text.front() == '[';
    const std::size_t end = text.find(is_list ? ']' : text.front(), 1);
    if (end == std::string_view::npos || !is_blank_or_comment(text.substr(end + 1))) {
      return std::nullopt;
    }
    std::string value(text.substr(1, end - 1));
    if (is_list) std::erase(value, ' ');
    return value;
  }
  return std::string(trim(text.substr(0, std::min(text.find(" #"), text.find("\t#")))));
}

std::optional<ConfigEntry> parse_entry(std::string_view text, int line) {
  const std::size_t separator = text.find_first_of(":=");
  if (separator == std::string_view::npos) return std::nullopt;
  std::string key(trim(text.substr(0, separator)));
  std::ranges::replace(key, '_', '-');
  const std::optional<std::string> value = parse_value(trim(text.substr(separator + 1)));
  if (key.empty() || !value) return std::nullopt;
  return ConfigEntry{key, *value, line};
}

}  // namespace

std::vector<ConfigEntry> read_config_file(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file || std::filesystem::is_directory(path)) {
    throw std::invalid_argument(fmt::format("cannot read the config file {}", path.string()));
  }
  std::vector<ConfigEntry> entries;
  std::string text;
  for (int line = 1; std::getline(file, text); ++line) {
    if (is_blank_or_comment(text) || trim(text) == "---") continue;
    const auto error = [&](const std::string& cause) {
      return std::invalid_argument(fmt::format("{}:{}: {}", path.string(), line, cause));
    };
    const std::optional<ConfigEntry> entry = parse_entry(text, line);
    if (!entry) throw error("expected `key: value` or `key = value` on one line");
    if (std::ranges::count(entries, entry->key, &ConfigEntry::key) > 0) {
      throw error(entry->key + " is set twice");
    }
    entries.push_back(*entry);
  }
  return entries;
}

}  // namespace weft
