// What the text of an answer must look like, as a request states it. Nothing here is checked yet.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace weft {

// A marker is a text of the model's own format, such as <tool_call>. Where it spells one of the
// tokenizer's special tokens, it stands for that token. No other special token can be sampled,
// except a stop token where the answer may end.
struct GrammarSpec {
  struct JsonObject {
    bool operator==(const JsonObject&) const = default;
  };

  struct JsonSchema {
    std::string json{};

    bool operator==(const JsonSchema&) const = default;
  };

  // Matches the whole answer.
  struct Regex {
    std::string pattern{};

    bool operator==(const Regex&) const = default;
  };

  struct Choices {
    std::vector<std::string> texts{};

    bool operator==(const Choices&) const = default;
  };

  using Format = std::variant<JsonObject, JsonSchema, Regex, Choices>;

  // prefix CALL (separator CALL)* suffix, where a call is a tool's begin, arguments and end. All of
  // these texts are exact, and may hold markers.
  struct ToolCalls {
    struct Tool {
      std::string name{};  // For error messages.
      std::string begin{};
      std::string schema_json{};  // Of the arguments. Empty takes any object.
      std::string end{};

      bool operator==(const Tool&) const = default;
    };

    std::vector<Tool> tools{};
    std::string prefix{};
    std::string separator{};
    std::string suffix{};
    bool several = false;  // Otherwise exactly one call.
    // With this marker, any text may stand in place of the calls, or lead up to them. The marker
    // ends that text, and has its first character only once. Where `prefix` does not start with it,
    // the calls follow it, or else open the answer.
    std::string end_of_text{};

    bool operator==(const ToolCalls&) const = default;
  };

  // Free text up to the marker `end`, and up to two newlines, come before the answer.
  struct Reasoning {
    // Empty if the prompt has opened the reasoning. Otherwise the model may open it with this
    // marker, or answer at once.
    std::string begin{};
    std::string end{};

    bool operator==(const Reasoning&) const = default;
  };

  // At least one of these two. With both, the model picks.
  std::optional<Format> format{};
  std::optional<ToolCalls> tool_calls{};
  std::optional<Reasoning> reasoning{};
  // The request's field that a refusal of `format` names. That of `tool_calls` is "tools".
  std::string format_field = "response_format";

  bool operator==(const GrammarSpec&) const = default;
};

}  // namespace weft
