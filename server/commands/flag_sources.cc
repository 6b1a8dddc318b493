#include "weft/server/commands/flag_sources.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <stdexcept>
#include <string_view>

#include "weft/server/commands/config_file.h"

namespace weft {
namespace {

// In the command or any below it.
const CLI::Option* find_flag(CLI::App& command, const std::string& name) {
  if (const CLI::Option* option = command.get_option_no_throw(name)) return option;
  for (CLI::App* inner : command.get_subcommands([](CLI::App*) { return true; })) {
    if (const CLI::Option* option = find_flag(*inner, name)) return option;
  }
  return nullptr;
}

bool takes_value(const CLI::Option& option) {
  return option.get_expected_max() > 0;
}

// Kubernetes gives each pod WEFT_PORT=tcp://... for a service named weft, and so on.
bool is_service_link(std::string_view variable, std::string_view value) {
  return variable.ends_with("PORT") && value.starts_with("tcp://");
}

void set_if_unset(CLI::Option& option, const std::string& name,
                  const std::vector<std::string>& values, const std::string& source) {
  if (option.count() > 0 || values.empty()) return;
  try {
    for (const std::string& value : values) {
      // A switch's --no- name inverts the value.
      option.add_result(takes_value(option) ? value : option.get_flag_value(name, value));
    }
    option.run_callback();
  } catch (const CLI::Error& error) {
    throw std::invalid_argument(source + ": " + error.what());
  }
}

}  // namespace

std::vector<std::string> typed_words(CLI::App& app, std::span<const char* const> arguments) {
  std::vector<std::string> words(arguments.begin() + (arguments.empty() ? 0 : 1), arguments.end());
  for (std::size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    if (!words[i].starts_with('-')) continue;
    const std::size_t equals = words[i].find('=');
    std::string name = words[i].substr(0, equals);
    std::ranges::replace(name, '_', '-');
    if (name == "-tp") name = "--tp";
    const CLI::Option* option = find_flag(app, name);
    if (option == nullptr) continue;
    words[i].replace(0, equals, name);
    if (equals == std::string::npos && takes_value(*option)) ++i;  // Values stay as typed.
  }
  return words;
}

void read_variables(CLI::App& command, const std::vector<std::string>& ignored) {
  for (CLI::Option* option : command.get_options()) {
    if (option == command.get_help_ptr()) continue;
    for (const std::string& flag : option->get_lnames()) {
      if (std::ranges::count(ignored, flag) > 0) continue;
      std::string variable = "WEFT_" + flag;
      for (char& letter : variable) letter = letter == '-' ? '_' : std::toupper(letter);
      const char* value = std::getenv(variable.c_str());
      if (value == nullptr || *value == '\0' || is_service_link(variable, value)) continue;
      set_if_unset(*option, flag, {value}, variable);
    }
  }
}

void read_config(CLI::App& command, const std::string& path,
                 const std::vector<std::string>& ignored) {
  std::set<const CLI::Option*> seen;
  for (const ConfigEntry& entry : read_config_file(path)) {
    const std::string& key = entry.key;
    const std::string source = path + ":" + std::to_string(entry.line);
    const auto error = [&](const std::string& cause) {
      return std::invalid_argument((source + ": ").append(cause));
    };
    CLI::Option* option = command.get_option_no_throw("--" + key);
    if (option == nullptr || key == "help" || key == "config") throw error("unknown key " + key);
    if (!seen.insert(option).second) throw error(key + " is set twice");
    if (entry.is_list && option->get_expected_max() <= 1)
      throw error(key + " takes one value, not a list");
    if (std::ranges::count(ignored, key) == 0) set_if_unset(*option, key, entry.values, source);
  }
}

}  // namespace weft
