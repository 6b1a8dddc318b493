// Finds the tool calls in a growing text.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engine/answer/forms.h"
#include "weft/engine/answer/scanners.h"
#include "weft/engine/answer/tool_call.h"

namespace weft {

inline constexpr std::size_t kMaxToolNameBytes = 256;

// Whether every form can write it without escapes.
bool is_tool_name(std::string_view name);

// A call is given out once it has a known name and its arguments have begun, and those then follow
// as the model wrote them. What fails to get so far stays text, with its markers. The result does
// not depend on how the text is cut into pieces, and takes linear time. Copies share the names.
class CallParser {
 public:
  using Names = std::set<std::string, std::less<>>;

  struct Parts {
    std::string text{};
    std::vector<ToolCall> calls{};  // Without ids.
    std::string cut_call{};  // As it was written, if the last piece ends before its arguments.
  };

  struct Rules {
    bool several = true;      // Or else the first whole call ends the text.
    bool only_calls = false;  // A grammar allows no text, so what is cut off is dropped.
  };

  // `form` must outlive it. If `is_exact`, JSON is a call only in the form's spelling, since a
  // format may ask for a text that is like one.
  CallParser(const CallForm& form, Names names, Rules rules, bool is_exact);

  // The last piece also brings out what was held back.
  Parts push(std::string_view piece, bool is_last);

  bool has_ended() const { return state_ == State::kEnded; }
  // Whether there are calls, and the arguments of each are closed.
  bool has_whole_calls() const { return calls_ > 0 && whole_calls_ == calls_; }

 private:
  enum class State : std::uint8_t {
    kStart,
    kText,
    kAfterMarker,
    kBareName,
    kBetweenMembers,
    kKey,
    kBeforeValue,
    kValue,
    kArguments,
    kAfterCall,
    kEndMarker,
    kEnded,
  };

  struct Call {
    std::string name{};
    std::string early_arguments{};  // Those that came before the name.
    bool is_bare = false;
    bool is_given_out = false;
  };

  // Each returns false, with nothing consumed, for a byte that shows the held text to be no call.
  bool advance(char byte);
  bool after_marker(char byte);
  bool in_bare_name(char byte);
  bool between_members(char byte);
  bool in_key(char byte);
  bool before_value(char byte);
  bool in_value(char byte);
  bool in_arguments(char byte);
  bool after_call(char byte);
  bool in_end_marker(char byte);

  void take(char byte);
  void finish();
  void take_text(char byte);
  void reread_as_text(char byte);
  bool hold(char byte, State next);
  bool drop_held(State next);
  bool open_object();
  bool accept_name(std::string_view name);
  bool holds_spelled_head() const;
  void give_out();
  void give_out_whole(std::string arguments);
  void close_arguments(State next);
  void say(std::string_view text) { parts_.text += as_text(text); }
  std::string_view as_text(std::string_view text);

  const CallForm* form_;
  std::shared_ptr<const Names> names_;
  Rules rules_;
  bool is_exact_;

  State state_;
  MarkerScanner marker_;
  ValueScanner scanner_;
  std::string held_;   // All that is neither text nor a call yet.
  std::string token_;  // The key, value, name or end marker that is being read.
  std::string key_;
  Call call_;
  bool in_list_ = false;
  bool has_text_ = false;
  int calls_ = 0;
  int whole_calls_ = 0;
  Parts parts_;
};

}  // namespace weft
