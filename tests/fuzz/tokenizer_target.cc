#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

#include "targets.h"
#include "weft/engine/text/tokenizer.h"
#include "weft/engine/text/utf8.h"
#include "weft/tests/support/temp_folder.h"

namespace weft::fuzz {
namespace {

constexpr std::string_view kText =
    "<s>ab  aaaaaaaa b's 123,\r\n\t<t> e\u0301\u0323 \uFB01\u1100\u1161\u11A8 \u2581\U0001F9F5 ";

// The file itself is a text too: it spells every token, and changes with each run.
std::string start_as_text(std::string_view input) {
  std::string bytes(input.substr(0, 512));
  return take_text(bytes);
}

}  // namespace

std::string tokenizer(std::string_view input) {
  static const test::TempFolder folder;
  std::filesystem::remove(folder.path() / "tokenizer.json");
  folder.write("tokenizer.json", input);

  std::optional<Tokenizer> loaded;
  std::string outcome = outcome_of<std::runtime_error>([&] { loaded.emplace(folder.path()); });
  if (!loaded) {
    demand(outcome.find("tokenizer.json") != std::string::npos, "an error names the file");
    return outcome;
  }

  std::vector<std::int32_t> ids(std::min(loaded->vocab_size(), 256) + 2);
  std::iota(ids.begin(), ids.end(), -1);
  outcome = outcome_of<std::invalid_argument>([&] {
    for (const std::string& text : {std::string(kText), start_as_text(input)}) {
      const std::vector<std::int32_t> encoded = loaded->encode(text);
      const auto few = loaded->encode_within(20, text);
      demand(!few || (few == encoded && few->size() <= 20), "a limit changes no ids");
      ids.insert(ids.end(), encoded.begin(), encoded.end());
    }
  });
  require_utf8(loaded->decode(ids), "the decoded text");
  return outcome;
}

}  // namespace weft::fuzz
