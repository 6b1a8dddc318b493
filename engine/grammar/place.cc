#include "weft/engine/grammar/place.h"

#include <earley_parser.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace xgrammar {
const EarleyParser& ParserOf(const GrammarMatcher& matcher);  // See Xgrammar.cmake.
}

namespace weft::grammar {
namespace {

using xgrammar::ParserState;

// A string in an object in an array has about 40.
constexpr int kMaxPlaceStates = 256;

struct Chart : xgrammar::EarleyParser {
  // Both have a row for each byte that was read.
  static constexpr auto kScanning = &Chart::scanable_state_history_;
  static constexpr auto kWaiting = &Chart::rule_id_to_completable_states_;
};

// A rule that was entered at a byte, and has not ended.
struct Call {
  std::int32_t rule = 0;
  std::int32_t byte = 0;

  bool operator==(const Call&) const = default;
};

}  // namespace

// An Earley parser goes on from the states that can scan, and when their rule ends, from those that
// wait for it, and so on. These are written with calls numbered as they are met, and not by their
// byte. The other members of a state serve budgets, which Weft's grammars do not have.
bool append_place(const xgrammar::GrammarMatcher& matcher, std::string& key) {
  const xgrammar::EarleyParser& parser = xgrammar::ParserOf(matcher);
  std::vector<Call> calls;
  const auto number_of = [&](const Call& call) -> std::int32_t {
    if (call.byte == ParserState::kNoPrevInputPos) return -1;
    const auto number = std::ranges::find(calls, call) - calls.begin();
    if (number == std::ssize(calls)) calls.push_back(call);
    return static_cast<std::int32_t>(number);
  };
  int states = 0;
  const auto append = [&](std::int32_t awaited, const ParserState& state) {
    const std::int32_t words[] = {awaited,
                                  number_of({state.rule_id, state.rule_start_pos}),
                                  state.rule_id,
                                  state.sequence_id,
                                  state.element_id,
                                  state.sub_element_id,
                                  state.repeat_count,
                                  state.partial_codepoint};
    key.append(reinterpret_cast<const char*>(words), sizeof words);
    return ++states <= kMaxPlaceStates;
  };

  key += static_cast<char>(parser.IsCompleted());
  const auto& scanning = parser.*Chart::kScanning;
  for (const ParserState& state : scanning[scanning.size() - 1]) {
    if (!append(-1, state)) return false;
  }
  for (std::int32_t number = 0; number < std::ssize(calls); ++number) {
    const Call call = calls[number];
    for (const auto& [rule, state] : (parser.*Chart::kWaiting)[call.byte]) {
      if (rule == call.rule && !append(number, state)) return false;
    }
  }
  return true;
}

}  // namespace weft::grammar
