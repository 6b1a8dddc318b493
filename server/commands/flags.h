// The kinds of flag that `weft` has, on top of CLI11.
#pragma once

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/server/commands/token_count.h"

namespace weft {

inline constexpr int kUnbounded = std::numeric_limits<int>::max();

inline constexpr const char* kSecretType = "SECRET";

// No error quotes the values of such a flag, and the list of processes does not show them.
inline CLI::Option* mark_secret(CLI::Option* option) {
  return option->type_name(kSecretType)->default_str("");
}

inline bool is_secret(const CLI::Option& option) {
  return option.get_type_name().starts_with(kSecretType);
}

// Adds options to one command, each with its default in the help.
class Flags {
 public:
  explicit Flags(CLI::App& command, const char* group = "Options")
      : command_(command), group_(group) {}

  template <typename T>
  CLI::Option* value(const char* name, T& target, const char* help) const {
    return command_.add_option(name, target, help)->group(group_)->capture_default_str();
  }

  // Takes one value each time that it is given.
  CLI::Option* list(const char* name, std::vector<std::string>& target, const char* help) const {
    return value(name, target, help)->default_str("")->allow_extra_args(false);
  }

  // A key or a token, or a list of them. An empty one is what a shell makes of an unset variable.
  template <typename T>
  CLI::Option* secret(const char* name, T& target, const char* help) const {
    CLI::Option* option = mark_secret(value(name, target, help))->allow_extra_args(false);
    return option->check([](const std::string& text) -> std::string {
      const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
      if (!text.empty() && std::ranges::all_of(text, is_visible)) return {};
      return "it must be printable ASCII, with no space, and not empty";
    });
  }

  CLI::Option* flag(const char* name, bool& target, const char* help) const {
    return command_.add_flag(name, target, help)->group(group_);
  }

  template <typename T>
  CLI::Option* integer(const char* name, T& target, int low, int high, const char* help) const {
    return value(name, target, help)->check(CLI::Range(low, high).description(""));
  }

  // Also takes 32k or 32K. -1 and auto leave the target unset.
  void tokens(const char* name, std::optional<int>& target, int low, int high,
              const char* help) const {
    const auto set = [&target, name, low, high](const std::string& text) {
      if (text == "-1" || text == "auto") return;
      target = parse_token_count(text);
      if (target && *target >= low && *target <= high) return;
      throw CLI::ValidationError(name, text + " is not a count from " + std::to_string(low) +
                                           " to " + std::to_string(high) + ", such as 4096 or 4K");
    };
    command_.add_option_function<std::string>(name, set, help)->group(group_)->type_name("INT");
  }

  // Unlike CLI::Range, this and the next refuse NaN.
  template <typename T>
  void number(const char* name, T& target, double low, double high, const char* help) const {
    value(name, target, help)->check([low, high](const std::string& text) -> std::string {
      const double number = std::strtod(text.c_str(), nullptr);
      if (number >= low && number <= high) return {};
      return text + " is not from " + CLI::detail::to_string(low) + " to " +
             CLI::detail::to_string(high);
    });
  }

  void fraction(const char* name, double& target, bool may_be_whole, const char* help) const {
    CLI::Option* option = value(name, target, help);
    if (target == 0) option->default_str("");
    option->check([may_be_whole](const std::string& text) -> std::string {
      const double share = std::strtod(text.c_str(), nullptr);
      if (share > 0 && (share < 1 || (may_be_whole && share == 1))) return {};
      return text + " is not between 0 and 1";
    });
  }

  // The first choice is the default.
  template <typename T>
  void choice(const char* name, T& target, const std::vector<std::pair<std::string, T>>& choices,
              const char* help) const {
    std::vector<std::string> names;
    names.reserve(choices.size());
    for (const auto& choice : choices) names.push_back(choice.first);
    const auto set = [&target, choices](const std::string& chosen) {
      target = std::ranges::find(choices, chosen, &std::pair<std::string, T>::first)->second;
    };
    command_.add_option_function<std::string>(name, set, help)
        ->group(group_)
        ->check(CLI::IsMember(names))
        ->default_str(names.front());
  }

 private:
  CLI::App& command_;
  const char* group_;
};

// CLI11 would wrap it around for an unsigned type. The transform added last runs first.
inline std::string refuse_negative(std::string text) {
  if (text.find('-') != std::string::npos) throw CLI::ValidationError(text + " is negative");
  return text;
}

}  // namespace weft
