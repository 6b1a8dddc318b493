// Pre-tokenizers cut text into words, which no token spans, and may respell them.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "weft/engine/text/pattern.h"

namespace weft {

struct Word {
  std::string_view text;  // Never empty.
  bool opens_text;        // Nothing comes before it, not even an added token.

  Word part(std::string_view inner) const {
    return {inner, opens_text && inner.data() == text.data()};
  }
};

// A word lasts only until the sink returns.
using WordSink = std::function<void(Word)>;
using PreTokenizer = std::function<void(Word, const WordSink&)>;

// What becomes of a match.
enum class SplitBehavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

// `invert` swaps the matches and the stretches between them.
PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert = false);

PreTokenizer digits_pre_tokenizer(bool individual_digits);

struct ByteLevelOptions {
  bool add_prefix_space = false;
  bool use_regex = true;  // Splits as GPT-2 does.
};

PreTokenizer byte_level_pre_tokenizer(ByteLevelOptions options);

struct MetaspaceOptions {
  enum class Prepend { kAlways, kFirst, kNever };

  std::string replacement;  // Stands for a space.
  Prepend prepend = Prepend::kAlways;
  bool split = true;
};

PreTokenizer metaspace_pre_tokenizer(const MetaspaceOptions& options);

// Passes each word of `first` through `second`.
PreTokenizer chain(PreTokenizer first, PreTokenizer second);

}  // namespace weft
