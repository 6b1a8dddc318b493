#include "weft/engine/answer/call_parser.h"

#include <algorithm>
#include <cctype>
#include <utility>

namespace weft {
namespace {

using Step = ValueScanner::Step;

constexpr std::string_view kNameKey = R"("name")";
// With room for an id and its markers.
constexpr std::size_t kMaxBareNameBytes = kMaxToolNameBytes + 64;

bool is_filler(char byte) {
  return is_blank(byte) || byte == ',' || byte == ';';
}

// Models of each form write both.
bool is_arguments_key(std::string_view key) {
  return key == R"("arguments")" || key == R"("parameters")";
}

bool is_ignored_key(std::string_view key) {
  return key == R"("id")" || key == R"("type")";
}

// `head` is what stands between the marker and the arguments.
std::string_view name_in(std::string_view head, const CallForm& form) {
  head = without_last_blanks(head);
  if (head.ends_with(form.arguments_marker)) head.remove_suffix(form.arguments_marker.size());
  const std::size_t id = head.find(form.id_marker);
  const auto is_plain = [](unsigned char byte) { return std::isalnum(byte) != 0; };
  if (id != head.npos && std::ranges::all_of(head.substr(id + form.id_marker.size()), is_plain)) {
    head = head.substr(0, id);
  }
  return without_last_blanks(head);
}

}  // namespace

bool is_tool_name(std::string_view name) {
  const auto is_plain = [](unsigned char byte) {
    return byte >= ' ' && std::string_view(R"("\[]{}<>)").find(byte) == std::string_view::npos;
  };
  return !name.empty() && name.size() <= kMaxToolNameBytes && std::ranges::all_of(name, is_plain) &&
         name.front() != ' ' && name.back() != ' ';
}

CallParser::CallParser(const CallForm& form, Names names, Rules rules, bool is_exact)
    : form_(&form),
      names_(std::make_shared<const Names>(std::move(names))),
      rules_(rules),
      is_exact_(is_exact),
      state_(form.may_lack_marker ? State::kStart : State::kText),
      marker_(form.marker) {}

CallParser::Parts CallParser::push(std::string_view piece, bool is_last) {
  for (const char byte : piece) take(byte);
  if (is_last) finish();
  return std::exchange(parts_, {});
}

void CallParser::finish() {
  const std::string rest = std::exchange(held_, {}) + marker_.release();
  if (rules_.only_calls || state_ == State::kEndMarker) return;
  if (state_ == State::kStart) return say(rest);
  if (calls_ == 0 || !std::ranges::all_of(rest, is_filler)) parts_.cut_call = as_text(rest);
}

void CallParser::take(char byte) {
  if (advance(byte)) return;
  say(std::exchange(held_, {}));
  state_ = State::kText;
  take_text(byte);
}

bool CallParser::advance(char byte) {
  switch (state_) {
    case State::kStart:
      if (is_blank(byte)) return hold(byte, state_);
      if (byte == '{') return open_object();
      reread_as_text(byte);
      break;
    case State::kText:
      take_text(byte);
      break;
    case State::kAfterMarker:
      return after_marker(byte);
    case State::kBareName:
      return in_bare_name(byte);
    case State::kBetweenMembers:
      return between_members(byte);
    case State::kKey:
      return in_key(byte);
    case State::kBeforeValue:
      return before_value(byte);
    case State::kValue:
      return in_value(byte);
    case State::kArguments:
      return in_arguments(byte);
    case State::kAfterCall:
      return after_call(byte);
    case State::kEndMarker:
      return in_end_marker(byte);
    case State::kEnded:
      break;
  }
  return true;
}

void CallParser::take_text(char byte) {
  std::string passed;
  const bool found = marker_.take(byte, passed);
  say(passed);
  if (!found) return;
  held_ = marker_.release();
  in_list_ = false;
  state_ = State::kAfterMarker;
}

// For held text that may lead up to a marker, and has no whole one.
void CallParser::reread_as_text(char byte) {
  state_ = State::kText;
  for (const char again : std::exchange(held_, {}) + byte) take(again);
}

bool CallParser::after_marker(char byte) {
  if (is_blank(byte)) return hold(byte, state_);
  if (byte == '{') return open_object();
  if (in_list_) return false;
  if (byte == '[') {
    in_list_ = true;
    return hold(byte, state_);
  }
  token_.clear();
  return !form_->arguments_marker.empty() && in_bare_name(byte);
}

bool CallParser::in_bare_name(char byte) {
  if (byte != '{') {
    token_ += byte;
    return token_.size() <= kMaxBareNameBytes && hold(byte, State::kBareName);
  }
  call_ = {.is_bare = true};
  if (!accept_name(name_in(token_, *form_))) return false;
  give_out();
  scanner_ = {};
  return in_arguments(byte);
}

bool CallParser::open_object() {
  call_ = {};
  return hold('{', State::kBetweenMembers);
}

bool CallParser::between_members(char byte) {
  if (is_blank(byte) || byte == ',') return hold(byte, state_);
  if (byte == '"') {
    token_.clear();
    scanner_ = {};
    return in_key(byte);
  }
  if (call_.is_given_out) return byte == '}' ? drop_held(State::kAfterCall) : after_call(byte);
  if (byte != '}' || call_.name.empty() || is_exact_) return false;
  state_ = State::kAfterCall;
  give_out_whole("{}");
  return true;
}

bool CallParser::in_key(char byte) {
  token_ += byte;
  if (scanner_.take(byte) == Step::kInside) return hold(byte, State::kKey);
  key_ = std::exchange(token_, {});
  const bool lacks_arguments = !call_.is_given_out && call_.early_arguments.empty();
  const bool is_wanted = is_ignored_key(key_) || (key_ == kNameKey && call_.name.empty()) ||
                         (is_arguments_key(key_) && lacks_arguments);
  return is_wanted && hold(byte, State::kBeforeValue);
}

bool CallParser::before_value(char byte) {
  if (is_blank(byte) || byte == ':') return hold(byte, state_);
  scanner_ = {};
  if (!is_arguments_key(key_)) return byte != '{' && byte != '[' && in_value(byte);
  if (byte != '{' || (is_exact_ && !holds_spelled_head())) return false;
  if (call_.name.empty()) return in_value(byte);
  give_out();
  return in_arguments(byte);
}

bool CallParser::in_value(char byte) {
  const Step step = scanner_.take(byte);
  if (step == Step::kPast) {
    if (!is_ignored_key(key_)) return false;
    state_ = State::kBetweenMembers;
    if (call_.is_given_out) held_.clear();
    return between_members(byte);
  }
  token_ += byte;
  if (step == Step::kInside) return hold(byte, State::kValue);

  if (key_ == kNameKey) {
    const std::string_view quoted = token_;
    if (quoted.front() != '"' || !accept_name(quoted.substr(1, quoted.size() - 2))) return false;
  } else if (is_arguments_key(key_)) {
    call_.early_arguments = token_;
  }
  if (call_.is_given_out) return drop_held(State::kBetweenMembers);
  hold(byte, State::kBetweenMembers);
  if (!call_.name.empty() && !call_.early_arguments.empty()) {
    give_out_whole(std::move(call_.early_arguments));
  }
  return true;
}

bool CallParser::in_arguments(char byte) {
  const Step step = scanner_.take(byte);
  if (step == Step::kPast) return after_call(byte);
  append_call(parts_.calls, {.index = calls_ - 1, .arguments = {byte}});
  state_ = State::kArguments;
  if (step == Step::kLast)
    close_arguments(call_.is_bare ? State::kAfterCall : State::kBetweenMembers);
  return true;
}

bool CallParser::after_call(char byte) {
  if (is_filler(byte)) return hold(byte, State::kAfterCall);
  if (byte == '{') return open_object();
  if (byte == ']' && std::exchange(in_list_, false)) return drop_held(State::kAfterCall);
  token_.clear();
  return in_end_marker(byte);
}

bool CallParser::in_end_marker(char byte) {
  token_ += byte;
  if (token_ == form_->end_marker) return drop_held(State::kAfterCall);
  if (form_->end_marker.starts_with(token_)) return hold(byte, State::kEndMarker);
  reread_as_text(byte);
  return true;
}

bool CallParser::hold(char byte, State next) {
  held_ += byte;
  state_ = next;
  return true;
}

bool CallParser::drop_held(State next) {
  held_.clear();
  state_ = next;
  return true;
}

bool CallParser::accept_name(std::string_view name) {
  if (!names_->contains(name) || (calls_ > 0 && !rules_.several)) return false;
  call_.name = name;
  return true;
}

bool CallParser::holds_spelled_head() const {
  const CallForm::Spelling& spelling = form_->spelling;
  return !call_.name.empty() &&
         held_.ends_with(
             std::string(spelling.before_name).append(call_.name).append(spelling.after_name));
}

void CallParser::give_out() {
  held_.clear();
  call_.is_given_out = true;
  parts_.calls.push_back({.index = calls_++, .name = call_.name});
}

void CallParser::give_out_whole(std::string arguments) {
  give_out();
  parts_.calls.back().arguments = std::move(arguments);
  close_arguments(state_);
}

void CallParser::close_arguments(State next) {
  ++whole_calls_;
  state_ = rules_.several ? next : State::kEnded;
}

// Without the blanks that only part it from calls.
std::string_view CallParser::as_text(std::string_view text) {
  if (calls_ > 0 && !has_text_) {
    text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  }
  has_text_ |= !text.empty();
  return text;
}

}  // namespace weft
