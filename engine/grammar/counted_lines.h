// The rest of a JSON string whose length is counted and which has escapes.
//
// xgrammar counts cheaply only within a run of plain characters. So the string is cut into lines,
// each a run and an escape, and a rule stands for the lengths that may still follow. A line's
// length is known only within a range, whose top counts against the maximum and whose bottom
// towards the minimum.
#pragma once

#include <map>
#include <optional>
#include <utility>

#include "weft/engine/grammar/rules.h"

namespace weft::grammar {

class CountedLines {
 public:
  // Neither is empty. `escapes` are what may follow a backslash.
  CountedLines(CharSet plain, Alternatives escapes, Rules& rules);

  // Up to the closing quote.
  Alternatives ways_of(int min, int max);

  // Where nothing is left to count, this follows a backslash. A string with no maximum needs it.
  void set_uncounted(Term after_backslash) { uncounted_ = std::move(after_backslash); }

 private:
  struct Left {
    int min = 0;
    int max = kUnbounded;
    // Until the minimum is met, it falls to multiples of `unit`, and the maximum falls `rate` times
    // as fast. Counting the two apart would take a rule for each pair.
    int unit = 1;
    int rate = 1;

    auto operator<=>(const Left&) const = default;
  };

  static std::optional<Left> after_line(const Left& left, int shortest, int longest);
  Alternatives ways_of(const Left& left);
  Term after_backslash(const Left& left);
  Term line(int shortest, int longest);
  Term preview(int length);
  Term shared(Terms terms);

  CharSet plain_;
  Terms first_escape_;
  Rules& rules_;
  Term escape_;
  Term uncounted_;
  std::map<Left, Term> after_backslash_;
  std::map<std::pair<int, int>, Term> lines_;
};

}  // namespace weft::grammar
