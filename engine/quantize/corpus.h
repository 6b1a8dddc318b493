// A user's text file as windows of tokens, which a model reads each from an empty context.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/engine/step/step.h"

namespace weft::quantize {

using Window = std::vector<TokenId>;  // At least two. All but the first are predicted.

struct Text {
  std::string name;
  std::string content;
};

// Reads UTF-8 from a file or a pipe, without a byte order mark and with "\n" for each line end.
// Given a number of tokens, it stops some megabytes past them. Throws for an empty or binary file.
Text read_text(const std::filesystem::path& file, std::optional<std::int64_t> tokens);

// Consecutive windows of `length` tokens, of which the last may be shorter. Each starts with what
// the model's tokenizer puts before a text, such as BOS. Throws if there is none.
std::vector<Window> cut_into_windows(const Text& text, const std::filesystem::path& model,
                                     int length);

std::int64_t predicted_tokens(std::span<const Window> windows);

struct Corpus {
  std::vector<Window> calibration{};
  std::vector<Window> evaluation{};

  bool held_out() const;
};

// Evaluates on the first windows, up to a quarter of them, and calibrates on the others. With too
// few for that, both take all.
Corpus hold_out(std::vector<Window> windows, int evaluation_windows);

// At most `count`, evenly spaced.
std::vector<Window> spread(std::span<const Window> windows, int count);

}  // namespace weft::quantize
