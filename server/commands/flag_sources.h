// Where a flag's value comes from: typed words, WEFT_* variables and the --config file. CLI11 has
// the last two, but reads files only for the top command, puts them above variables, and from
// version 2.4 skips a variable with a wrong value.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace CLI {
class App;
}

namespace weft {

// Main's arguments without the program, with vLLM's `-tp` and `--max_model_len` respelled.
std::vector<std::string> typed_words(CLI::App& app, std::span<const char* const> arguments);

// Once `app` has parsed them: the parts of main's arguments that are values of secret flags.
std::vector<std::string_view> typed_secrets(CLI::App& app, std::span<const char* const> arguments);

// In place of CLI11's error for words that `app` had no use for, which quotes them all.
std::string explain_extra_word(CLI::App& app, std::span<const char* const> arguments);

// These two set the flags that have no value yet, except for the `ignored` ones, which are named
// without leading dashes. They throw std::invalid_argument, naming the variable or the line.
void read_variables(CLI::App& command, const std::vector<std::string>& ignored = {});
void read_config(CLI::App& command, const std::string& path,
                 const std::vector<std::string>& ignored = {});

}  // namespace weft
