// The --config file: one flag a line, as flat YAML (`key: value`) or flat TOML (`key = value`).
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace weft {

struct ConfigEntry {
  std::string key{};                  // With dashes for underscores.
  std::vector<std::string> values{};  // Without quotes. None for null.
  bool is_list = false;
  int line = 0;
};

// Throws std::invalid_argument, naming the file and the line.
std::vector<ConfigEntry> read_config_file(const std::filesystem::path& path);

}  // namespace weft
