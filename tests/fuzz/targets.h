// The fuzz targets. Each gives its input to a parser as the product does, and returns the errors
// that a user would get, one to a line. Any exception that escapes is a fault.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace weft::fuzz {

// As a whole file, as the header of a file with 48 bytes of data, and as an index.
std::string safetensors(std::string_view input);
// As tokenizer.json, which then encodes and decodes.
std::string tokenizer(std::string_view input);
// As a template, which then renders a chat.
std::string chat_template(std::string_view input);
// As the body of each route, up to the jobs that the scheduler would get.
std::string request(std::string_view input);
// As a schema and as a regex, whose masks a walk then follows.
std::string grammar(std::string_view input);

// A promise of the parser's to the code behind it.
inline void demand(bool kept, const char* promise) {
  if (!kept) throw std::logic_error(std::string("broken: ") + promise);
}

inline constexpr std::string_view kAccepted = "(accepted)\n";

// `Refusal` is the one kind of exception that the product reports as its user's mistake here.
template <typename Refusal, typename Action>
std::string outcome_of(Action action) {
  try {
    action();
    return std::string(kAccepted);
  } catch (const Refusal& error) {
    return std::string(error.what()) + '\n';
  }
}

}  // namespace weft::fuzz
