#include "weft/engine/text/pre_tokenizer.h"

#include <utility>
#include <vector>

#include "weft/engine/text/byte_spelling.h"
#include "weft/engine/text/growth_limit.h"

namespace weft {
namespace {

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Whether two neighbouring segments belong to one word, given which of them are matches.
bool joined(SplitBehavior behavior, bool left, bool right) {
  switch (behavior) {
    case SplitBehavior::kMergedWithPrevious:
      return !left && right;
    case SplitBehavior::kMergedWithNext:
      return left && !right;
    case SplitBehavior::kContiguous:
      return left == right;
    default:
      return false;
  }
}

void add_prefix_space(Word word, const WordSink& sink) {
  if (word.text.starts_with(' ')) return sink(word);
  sink({" " + std::string(word.text), word.opens_text});
}

void spell_bytes(Word word, const WordSink& sink) {
  sink({to_byte_level(word.text), word.opens_text});
}

}  // namespace

PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert) {
  return [pattern = std::move(pattern), behavior, invert](Word word, const WordSink& sink) {
    const std::vector<Pattern::Segment> segments = pattern.segments(word.text);
    const auto matches = [&](size_t i) { return segments[i].matches != invert; };
    auto start = word.text.begin();
    for (size_t i = 0; i < segments.size(); ++i) {
      if (i + 1 < segments.size() && joined(behavior, matches(i), matches(i + 1))) continue;
      const auto end = segments[i].text.end();
      if (behavior != SplitBehavior::kRemoved || !matches(i)) sink(word.part({start, end}));
      start = end;
    }
  };
}

PreTokenizer digits_pre_tokenizer(bool individual_digits) {
  return split_pre_tokenizer(Pattern::regex(individual_digits ? R"(\p{N})" : R"(\p{N}+)"),
                             SplitBehavior::kIsolated);
}

PreTokenizer byte_level_pre_tokenizer(ByteLevelOptions options) {
  PreTokenizer result = spell_bytes;
  if (options.use_regex) {
    result = chain(split_pre_tokenizer(Pattern::regex(kGpt2Words), SplitBehavior::kIsolated),
                   std::move(result));
  }
  return options.add_prefix_space ? chain(add_prefix_space, std::move(result)) : result;
}

PreTokenizer metaspace_pre_tokenizer(const MetaspaceOptions& options) {
  PreTokenizer respell = [options, space = Pattern::literal(" ")](Word word, const WordSink& sink) {
    using enum MetaspaceOptions::Prepend;
    std::string text = space.replace_all(word.text, options.replacement);
    const bool wanted =
        options.prepend == kAlways || (options.prepend == kFirst && word.opens_text);
    if (wanted && !text.starts_with(options.replacement)) text.insert(0, options.replacement);
    sink({text, word.opens_text});
  };
  if (!options.split) return respell;
  return chain(std::move(respell), split_pre_tokenizer(Pattern::literal(options.replacement),
                                                       SplitBehavior::kMergedWithNext));
}

PreTokenizer chain(PreTokenizer first, PreTokenizer second) {
  return [first = std::move(first), second = std::move(second)](Word word, const WordSink& sink) {
    GrowthLimit limit(word.text.size());
    first(word, [&](Word part) {
      limit.add(part.text.size());
      second(part, sink);
    });
  };
}

}  // namespace weft
