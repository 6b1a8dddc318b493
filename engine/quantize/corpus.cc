#include "weft/engine/quantize/corpus.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <limits>
#include <memory>
#include <stdexcept>
#include <system_error>

#include "weft/engine/model/summary.h"
#include "weft/engine/text/tokenizer.h"
#include "weft/engine/text/utf8.h"

namespace weft::quantize {
namespace {

// Leaves calibration a wide choice, and spares it the minutes that tokenizing gigabytes takes.
constexpr std::size_t kSpareBytes = 4 << 20;
constexpr std::size_t kBytesPerToken = 16;  // Prose has about 4.
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kConvert = "\n  convert it to UTF-8, such as with iconv";

// Stops at the first block with a zero byte, too.
std::string read_bytes(const std::filesystem::path& path, std::size_t limit) {
  const auto fail = [&] {
    throw std::system_error(errno, std::generic_category(), "cannot read " + path.string());
  };
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) fail();
  std::string bytes;
  std::string block(1 << 16, '\0');
  while (const std::size_t size = std::fread(block.data(), 1, block.size(), file.get())) {
    bytes.append(block, 0, size);
    if (block.find('\0') < size) break;
    if (bytes.size() > limit) {
      // The last character may be cut.
      for (int i = 0; i < 3 && (bytes.back() & 0xC0) == 0x80; ++i) bytes.pop_back();
      bytes.pop_back();
      break;
    }
  }
  if (std::ferror(file.get()) != 0) fail();
  return bytes;
}

std::string with_plain_line_ends(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  for (char before = '\0'; const char letter : bytes) {
    if (letter != '\n' || before != '\r') text += letter == '\r' ? '\n' : letter;
    before = letter;
  }
  return text;
}

// What the tokenizer puts before a text.
Window opening_tokens(const Tokenizer& tokenizer) {
  const Window whole = tokenizer.encode("a");
  const Window bare = tokenizer.encode("a", {.add_special_tokens = false});
  return {whole.begin(), std::ranges::search(whole, bare).begin()};
}

}  // namespace

Text read_text(const std::filesystem::path& file, std::optional<std::int64_t> tokens) {
  const std::string name = file.string();
  const std::string bytes = read_bytes(file, tokens ? kSpareBytes + *tokens * kBytesPerToken
                                                    : std::numeric_limits<std::size_t>::max());
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    throw std::runtime_error(fmt::format("{} is in UTF-16 or UTF-32{}", name, kConvert));
  }
  if (const std::size_t at = bytes.find('\0'); at != std::string::npos) {
    throw std::runtime_error(fmt::format(
        "{} is binary, with a zero byte at offset {}\n  name a file of plain UTF-8 text", name,
        at));
  }
  try {
    require_utf8(bytes, name);
  } catch (const std::invalid_argument& error) {
    throw std::runtime_error(fmt::format("{}{}", error.what(), kConvert));
  }
  const std::size_t start = bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
  if (bytes.find_first_not_of(" \t\r\n", start) == std::string::npos) {
    throw std::runtime_error(name + " has no text");
  }
  return {name, with_plain_line_ends(std::string_view(bytes).substr(start))};
}

std::vector<Window> cut_into_windows(const Text& text, const std::filesystem::path& model,
                                     int length) {
  const Tokenizer tokenizer(model);
  const Window opening = opening_tokens(tokenizer);
  const std::ptrdiff_t stride = length - std::ssize(opening);
  if (stride < 1) throw std::runtime_error(fmt::format("--window {} holds no text", length));
  const Window tokens = tokenizer.encode(text.content, {.add_special_tokens = false});
  const int vocab_size = summarize_model(model).vocab_size;

  std::vector<Window> windows;
  for (std::ptrdiff_t begin = 0; begin < std::ssize(tokens); begin += stride) {
    Window window = opening;
    window.insert(window.end(), tokens.begin() + begin,
                  tokens.begin() + std::min(begin + stride, std::ssize(tokens)));
    if (const TokenId highest = std::ranges::max(window); highest >= vocab_size) {
      throw std::runtime_error(
          fmt::format("the tokenizer makes the id {} of {}, but the model has only {} tokens",
                      highest, text.name, vocab_size));
    }
    if (window.size() > 1) windows.push_back(std::move(window));
  }
  if (windows.empty()) {
    throw std::runtime_error(text.name + " is too short: it has no token to predict");
  }
  return windows;
}

std::int64_t predicted_tokens(std::span<const Window> windows) {
  std::int64_t count = 0;
  for (const Window& window : windows) count += std::ssize(window) - 1;
  return count;
}

bool Corpus::held_out() const {
  return std::ranges::find_first_of(evaluation, calibration) == evaluation.end();
}

Corpus hold_out(std::vector<Window> windows, int evaluation_windows) {
  const std::ptrdiff_t quarter = std::ssize(windows) / 4;
  const auto end =
      windows.begin() +
      std::min<std::ptrdiff_t>(evaluation_windows, quarter > 0 ? quarter : windows.size());
  Corpus corpus{.evaluation = {windows.begin(), end}};
  if (quarter > 0) windows.erase(windows.begin(), end);
  corpus.calibration = std::move(windows);
  return corpus;
}

std::vector<Window> spread(std::span<const Window> windows, int count) {
  const std::size_t kept = std::min<std::size_t>(count, windows.size());
  std::vector<Window> chosen;
  chosen.reserve(kept);
  for (std::size_t i = 0; i < kept; ++i) chosen.push_back(windows[i * windows.size() / kept]);
  return chosen;
}

}  // namespace weft::quantize
