#include "weft/engine/answer/forms.h"

namespace weft {
namespace {

constexpr CallForm kCallForms[] = {
    {.name = "hermes",
     .marker = "<tool_call>",
     .end_marker = "</tool_call>",
     .spelling = {.prefix = "<tool_call>",
                  .before_name = "\n{\"name\": \"",
                  .after_name = R"(", "arguments": )",
                  .end = "}\n</tool_call>",
                  .separator = "\n<tool_call>"},
     .sign = R"(<tool_call>{"name":"weft_probe","arguments":)"},
    {.name = "mistral",
     .marker = "[TOOL_CALLS]",
     .id_marker = "[CALL_ID]",
     .arguments_marker = "[ARGS]",
     .demands_short_ids = true,
     .spelling = {.prefix = "[TOOL_CALLS][",
                  .before_name = R"({"name": ")",
                  .after_name = R"(", "arguments": )",
                  .end = "}",
                  .separator = ", ",
                  .suffix = "]"},
     .sign = R"([TOOL_CALLS][{"name":"weft_probe")"},
    {.name = "mistral",
     .marker = "[TOOL_CALLS]",
     .id_marker = "[CALL_ID]",
     .arguments_marker = "[ARGS]",
     .demands_short_ids = true,
     .spelling = {.prefix = "[TOOL_CALLS]", .after_name = "[ARGS]", .separator = "[TOOL_CALLS]"},
     .sign = "[TOOL_CALLS]weft_probe["},
    {.name = "llama3_json",
     .marker = "<|python_tag|>",
     .may_lack_marker = true,
     .spelling = {.before_name = R"({"name": ")",
                  .after_name = R"(", "parameters": )",
                  .end = "}",
                  .separator = "; "},
     .sign = R"({"name":"weft_probe","parameters":)"},
};

constexpr ThinkTags kThinkTags[] = {
    {"qwen3", "<think>", "</think>"},
    {"deepseek_r1", "<think>", "</think>"},
    {"mistral", "[THINK]", "[/THINK]"},
};

}  // namespace

std::span<const CallForm> call_forms() {
  return kCallForms;
}

std::span<const ThinkTags> think_tags() {
  return kThinkTags;
}

}  // namespace weft
