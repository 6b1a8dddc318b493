#include "weft/server/commands/flag_sources.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "weft/server/commands/config_file.h"
#include "weft/server/commands/flags.h"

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

// Of a word such as --max_model_len=1k, as CLI11 knows it.
std::string name_in(std::string_view word) {
  std::string name(word.substr(0, word.find('=')));
  std::ranges::replace(name, '_', '-');
  return name == "-tp" || name == "-dp" ? "-" + name : name;
}

bool is_secret_flag(CLI::App& app, std::string_view word) {
  const CLI::Option* option = word.starts_with('-') ? find_flag(app, name_in(word)) : nullptr;
  return option != nullptr && is_secret(*option);
}

// A word that may be a secret: a secret flag's value, or one that follows before the next flag.
struct Suspect {
  std::string_view text;
  std::string flag;
  bool is_value;
};

std::vector<Suspect> suspects_among(CLI::App& app, std::span<const char* const> arguments) {
  std::vector<Suspect> suspects;
  std::string flag;
  bool awaits_value = false;
  for (const std::string_view word : arguments) {
    if (awaits_value || (!flag.empty() && !word.starts_with('-'))) {
      suspects.push_back({word, flag, std::exchange(awaits_value, false)});
      continue;
    }
    flag = is_secret_flag(app, word) ? name_in(word) : "";
    if (flag.empty()) continue;
    // CLI11 takes the next word if nothing follows the equals sign.
    awaits_value = word.size() <= flag.size() + 1;
    if (!awaits_value) suspects.push_back({word.substr(flag.size() + 1), flag, true});
  }
  return suspects;
}

// Whether the command that was typed gave the word to its flag, and not to MODEL, say.
bool is_taken(const CLI::App& command, const Suspect& suspect) {
  const CLI::Option* option = command.get_option_no_throw(suspect.flag);
  if (option != nullptr && std::ranges::count(option->results(), suspect.text) > 0) return true;
  return std::ranges::any_of(command.get_subcommands(),
                             [&](const CLI::App* inner) { return is_taken(*inner, suspect); });
}

// What comes before a line's first `:` or `=` may hold a secret if the line is mistyped.
std::string unknown_key(const std::string& key) {
  const auto is_of_a_name = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || letter == '-';
  };
  if (std::ranges::all_of(key, is_of_a_name)) return "unknown key " + key;
  return "unknown key; a flag's name has only small letters and dashes";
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
    const std::string name = name_in(words[i]);
    const CLI::Option* option = find_flag(app, name);
    if (option == nullptr) continue;
    words[i].replace(0, equals, name);
    if (!takes_value(*option) || words[i].size() > name.size() + 1) continue;
    // Values stay as typed. An unset variable must not make a secret into one, to be quoted later.
    ++i;
    if (i < words.size() && is_secret_flag(app, words[i])) {
      throw std::invalid_argument(name + " needs a value");
    }
  }
  return words;
}

std::vector<std::string_view> typed_secrets(CLI::App& app, std::span<const char* const> arguments) {
  std::vector<std::string_view> secrets;
  for (const Suspect& suspect : suspects_among(app, arguments)) {
    if (suspect.is_value || is_taken(app, suspect)) secrets.push_back(suspect.text);
  }
  return secrets;
}

// Names only the first, since what follows a mistyped flag may be a secret too.
std::string explain_extra_word(CLI::App& app, std::span<const char* const> arguments) {
  std::vector<std::string> extras = app.remaining(/*recurse=*/true);
  std::erase(extras, "--");
  const std::string word = extras.empty() ? "--" : extras.front();
  for (const Suspect& suspect : suspects_among(app, arguments)) {
    if (suspect.text == word) return "an argument after " + suspect.flag + " was not expected";
  }
  const std::string shown = word.starts_with('-') ? word.substr(0, word.find('=')) : word;
  return "the argument " + shown + " was not expected";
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
    const bool is_ignored = std::ranges::count(ignored, key) > 0;
    if (option == nullptr && is_ignored) continue;
    if (option == nullptr || key == "help" || key == "config") throw error(unknown_key(key));
    if (!seen.insert(option).second) throw error(key + " is set twice");
    if (entry.is_list && option->get_expected_max() <= 1)
      throw error(key + " takes one value, not a list");
    if (!is_ignored) set_if_unset(*option, key, entry.values, source);
  }
}

}  // namespace weft
