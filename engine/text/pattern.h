// What a tokenizer searches text for: a fixed string or a regular expression.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace weft {

// Immutable, so threads may share one. Texts must be valid UTF-8.
class Pattern {
 public:
  struct Segment {
    std::string_view text;
    bool matches;
  };

  // Both throw std::runtime_error for a pattern that is not supported or can match an empty text.
  static Pattern literal(std::string_view text);
  // In the dialect of tokenizer.json, which is Oniguruma's.
  static Pattern regex(std::string_view expression);

  // Cuts `text` into the matches and the stretches between them. No segment is empty.
  std::vector<Segment> segments(std::string_view text) const;

  bool occurs_in(std::string_view text) const;
  std::string replace_all(std::string_view text, std::string_view replacement) const;

 private:
  Pattern(std::string_view source, unsigned options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace weft
