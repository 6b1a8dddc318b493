// Where in its grammar a matcher is. The only code that looks inside xgrammar.
#pragma once

#include <string>

namespace xgrammar {
class GrammarMatcher;
}

namespace weft::grammar {

// Appends bytes that two matchers of one grammar share only if the same texts can follow in both,
// whatever each has read. Returns false for a place that is too deep or ambiguous to be worth it.
bool append_place(const xgrammar::GrammarMatcher& matcher, std::string& key);

}  // namespace weft::grammar
