#include "targets.h"
#include "weft/engine/text/jinja/evaluator.h"
#include "weft/engine/text/jinja/from_json.h"
#include "weft/engine/text/jinja/parser.h"
#include "weft/engine/text/utf8.h"

namespace weft::fuzz {
namespace {

// Those of a chat, and those that tests/data/chat/expressions.txt uses.
constexpr std::string_view kVariables = R"({
  "messages": [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "2 + 2?"}]},
    {"role": "assistant", "content": "<think>a</think> b",
     "tool_calls": [{"id": "1", "function": {"name": "add", "arguments": {"a": [2, 2.5]}}}]},
    {"role": "tool", "content": "4"}],
  "tools": [{"type": "function", "function": {"name": "add", "parameters": {}}}],
  "add_generation_prompt": true, "bos_token": "<s>", "eos_token": "</s>",
  "text": "\u0130\u00df \ud83e\uddf5 \u03a3e\u0301", "numbers": [3, 1, 2, 1],
  "people": [{"name": "Ada", "age": 36, "pet": "cat"}, {"name": "Bo", "age": 7}],
  "largest": 18446744073709551615})";

// Far below the product's, so that a run is slow or large only by what the sandbox fails to count.
constexpr jinja::Limits kLimits{.steps = 50'000, .memory_bytes = 4 << 20, .text_bytes = 1 << 20};

}  // namespace

std::string chat_template(std::string_view input) {
  static jinja::Sandbox owner;
  static const jinja::Value variables = jinja::parse_json(kVariables, owner).value();
  std::string prompt;
  std::string outcome = outcome_of<std::invalid_argument>([&] {
    jinja::Sandbox sandbox(kLimits);
    prompt = jinja::render(*jinja::parse(input), variables.items(), sandbox);
  });
  require_utf8(prompt, "the prompt");
  require_utf8(outcome, "the error");
  return outcome;
}

}  // namespace weft::fuzz
