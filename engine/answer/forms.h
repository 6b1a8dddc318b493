// How each family of models writes its tool calls and its reasoning.
#pragma once

#include <span>
#include <string_view>

namespace weft {

// No marker has its first byte twice.
struct CallForm {
  // The one way of writing calls that a grammar allows:
  // prefix CALL (separator CALL)* suffix, with CALL = before_name NAME after_name ARGUMENTS end.
  // The prefix starts with the marker, unless the form may lack that.
  struct Spelling {
    std::string_view prefix{};
    std::string_view before_name{};
    std::string_view after_name{};
    std::string_view end{};
    std::string_view separator{};
    std::string_view suffix{};
  };

  std::string_view name{};  // As in vLLM's --tool-call-parser.
  std::string_view marker{};
  std::string_view end_marker{};
  bool may_lack_marker = false;  // At the start of an answer.
  // With these, a call may also be NAME [id_marker ID] [arguments_marker] ARGUMENTS.
  std::string_view id_marker{};
  std::string_view arguments_marker{};
  bool demands_short_ids = false;  // Its templates take only nine letters and digits.
  Spelling spelling{};
  // What its templates print for a call of kProbeTool, without white space.
  std::string_view sign{};
};

inline constexpr std::string_view kProbeTool = "weft_probe";

// A name may stand for several, which differ only in their spelling.
std::span<const CallForm> call_forms();

struct ThinkTags {
  std::string_view name{};  // As in vLLM's --reasoning-parser.
  std::string_view begin{};
  std::string_view end{};
};

std::span<const ThinkTags> think_tags();

}  // namespace weft
