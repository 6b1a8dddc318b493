#include "weft/engine/answer/message_parser.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <utility>

namespace weft {
namespace {

using Start = ReasoningParser::Start;

const CallForm& hermes = call_forms()[0];
const CallForm& mistral = call_forms()[1];
const CallForm& llama = call_forms()[3];

MessageParser parser_of(const CallForm& form, CallParser::Rules rules = {}) {
  MessageParser parser;
  parser.expect_calls(form, {"f", "get_time"}, rules);
  return parser;
}

MessageParser thinker(Start start, MessageParser parser = {}) {
  parser.expect_reasoning(think_tags()[0], start);
  return parser;
}

// As "reasoning~text|name arguments|name arguments", with "!" after calls that are not all whole.
std::string read(MessageParser parser, const std::vector<std::string>& pieces) {
  MessageParser::Parts all;
  for (const std::string& piece : pieces) {
    MessageParser::Parts parts = parser.push(piece, &piece == &pieces.back());
    all.reasoning += parts.reasoning;
    all.text += parts.text + parts.cut_call;
    for (ToolCall& call : parts.calls) {
      EXPECT_EQ(call.index, std::ssize(all.calls) - (call.name.empty() ? 1 : 0));
      append_call(all.calls, std::move(call));
    }
  }
  std::string shown = all.reasoning.empty() ? all.text : all.reasoning + "~" + all.text;
  for (const ToolCall& call : all.calls) shown += "|" + call.name + " " + call.arguments;
  return all.calls.empty() || parser.has_whole_calls() ? shown : shown + "!";
}

std::string read_at_each_cut(const MessageParser& parser, const std::string& text) {
  std::string whole = read(parser, {text});
  std::vector<std::string> bytes;
  for (std::size_t cut = 0; cut <= text.size(); ++cut) {
    EXPECT_EQ(read(parser, {text.substr(0, cut), text.substr(cut)}), whole)
        << text << " at " << cut;
    bytes.push_back(text.substr(cut, 1));
  }
  EXPECT_EQ(read(parser, bytes), whole) << text;
  return whole;
}

// An empty outcome stands for the text itself.
void expect_outcomes(const MessageParser& parser,
                     std::initializer_list<std::pair<std::string, std::string>> cases) {
  for (const auto& [text, outcome] : cases) {
    EXPECT_EQ(read_at_each_cut(parser, text), outcome.empty() ? text : outcome);
  }
}

std::string spell(const CallForm& form, const std::vector<std::string>& arguments) {
  const CallForm::Spelling& way = form.spelling;
  std::string text(way.prefix);
  for (const std::string& one : arguments) {
    if (&one != arguments.data()) text += way.separator;
    text.append(way.before_name).append("f").append(way.after_name).append(one).append(way.end);
  }
  return text.append(way.suffix);
}

class Dice {
 public:
  explicit Dice(unsigned seed) : bits_(seed) {}

  std::size_t below(std::size_t bound) { return bits_() % bound; }

  std::string one_of(std::initializer_list<std::string_view> texts) {
    return std::string(std::data(texts)[below(texts.size())]);
  }

  std::string object(int depth) {
    std::string json = "{";
    for (std::size_t left = below(4); left > 0; --left) {
      json += one_of({R"("name":)", R"("arguments": )", "\n\"}\" : "});
      json += value(depth - 1) + (left > 1 ? "," : "");
    }
    return json + "}";
  }

  std::vector<std::string> cut(const std::string& text) {
    std::vector<std::string> pieces(1);
    for (const char byte : text) {
      if (below(4) == 0) pieces.emplace_back();
      pieces.back() += byte;
    }
    return pieces;
  }

 private:
  std::string value(int depth) {
    if (depth > 0 && below(2) == 0) {
      return below(2) == 0 ? object(depth) : "[" + value(depth - 1) + ", []]";
    }
    return one_of({"12", "-1.5e3", "null", R"("")", R"("\\")", R"("\"}")", R"("é😀")",
                   R"("</tool_call><tool_call>")", R"("[TOOL_CALLS]f[ARGS]{")", R"("</think>")"});
  }

  std::mt19937 bits_;
};

TEST(Calls, ArgumentsAreTheSameWhereverTheTextIsCut) {
  for (const CallForm& form : call_forms()) {
    for (const std::string arguments :
         {"{}", R"({"a": {"b": [{}, {"c": []}]}})", R"({"n": 12})", R"({"n":-1.5e3})",
          R"({"s": "é}\"\\"})", R"({"s": "</tool_call>", "name": "get_time"})"}) {
      EXPECT_EQ(read_at_each_cut(parser_of(form), spell(form, {arguments})), "|f " + arguments);
      EXPECT_EQ(read_at_each_cut(parser_of(form), spell(form, {arguments, "{}"})),
                "|f " + arguments + "|f {}");
    }
  }
}

TEST(Calls, RandomCallsComeBackAsTheyWereWritten) {
  for (unsigned seed = 0; seed < 4000; ++seed) {
    Dice dice(seed);
    const CallForm& form = call_forms()[seed % call_forms().size()];
    std::vector<std::string> arguments(1 + dice.below(3));
    std::string expected = "Hm.~";
    for (std::string& one : arguments) {
      one = dice.object(4);
      expected += "|f " + one;
    }
    const std::string text = "<think>Hm.</think>\n\n" + spell(form, arguments);
    ASSERT_EQ(read(thinker(Start::kBeforeTag, parser_of(form)), dice.cut(text)), expected) << seed;
  }
}

TEST(Calls, DamagedCallsLoseNoWordAndDoNotDependOnTheCuts) {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    Dice dice(seed);
    const CallForm& form = call_forms()[seed % call_forms().size()];
    std::string text = spell(form, {dice.object(2), dice.object(2)});
    for (std::size_t faults = 1 + dice.below(3); faults > 0; --faults) {
      const std::string junk = dice.one_of({"", "Z", "\"", "{", "}", "[", "]", "<", form.marker});
      const std::size_t place = dice.below(text.size() + 1);
      text.replace(place, dice.below(3), junk);
    }
    const std::string whole = read(parser_of(form), {text});
    ASSERT_EQ(read(parser_of(form), dice.cut(text)), whole) << text;
    if (whole.find("|f {") == std::string::npos) {
      ASSERT_EQ(whole, text);
    }
    ASSERT_EQ(std::ranges::count(whole, 'Z'), std::ranges::count(text, 'Z')) << text;
  }
}

TEST(Calls, HermesTakesWhatModelsWriteAndLeavesTheRestAsText) {
  expect_outcomes(
      parser_of(hermes),
      {{" a < b <tool \n", ""},
       {"Wait.\n\n<tool_call>{\"name\":\"f\",\"arguments\":{}}</tool_call>\nDone.",
        "Wait.\nDone.|f {}"},
       {R"(<tool_call>{"arguments": {"a": 1}, "name": "f"}</tool_call> )", R"(|f {"a": 1})"},
       {R"(<tool_call>{"name": "get_time"}</tool_call>)", "|get_time {}"},
       {R"(<tool_call>{"id": 1, "name": "f", "parameters": {}})", "|f {}"},
       {"<tool_call>{\"name\": \"f\", \"arguments\": {}\n</tool_call>", "|f {}"},
       {R"(<tool_call><tool_call>{"name": "f"})", "<tool_call>|f {}"},
       {R"(<tool_call>{"name": "f", "arguments": {"a": {1}</tool_call>b)", R"(b|f {"a": {1}!)"},
       {R"(<tool_call>{"name": "f", "arguments": {"a": "cut)", R"(|f {"a": "cut!)"},
       {R"(a <tool_call>{"name": "f", "argu)", ""},
       {R"(<tool_call>{"name": "f"}</tool_ca)", "|f {}"},
       {R"(<tool_call>{"name": "other", "arguments": {}}</tool_call>)", ""},
       {R"(<tool_call>{"name": "f", "city": "Oslo"}</tool_call>)", ""},
       {R"(<tool_call>{"name": "f", "arguments": "{}"}</tool_call>)", ""},
       {"<tool_call>f()</tool_call>", ""},
       {R"({"name": "f", "arguments": {}})", ""}});
}

TEST(Calls, LlamaNeedsItsMarkerOnlyAfterText) {
  expect_outcomes(parser_of(llama),
                  {{R"( {"type": "function", "name": "f", "parameters": {}};)", "|f {}"},
                   {R"(<|python_tag|>{"name": "f", "parameters": {}})", "|f {}"},
                   {R"(So: <|python_tag|>{"name": "f", "parameters": {}})", "So:|f {}"},
                   {R"(So: {"name": "f", "parameters": {}})", ""},
                   {R"({"name": "Ada", "age": 36})", ""},
                   {"<|python_tag|>print(1)", ""},
                   {" \n", ""}});
}

TEST(Calls, MistralTakesListsAndBareNames) {
  expect_outcomes(
      parser_of(mistral),
      {{R"([TOOL_CALLS] [{"name": "f", "arguments": {}, "id": "123456789"}] Done.)", "Done.|f {}"},
       {"So[TOOL_CALLS]f[CALL_ID]123456789[ARGS]{}[TOOL_CALLS]get_time{}", "So|f {}|get_time {}"},
       {"[TOOL_CALLS]other[ARGS]{}", ""},
       {"[TOOL_CALLS]f[ARGS]", ""},
       {"[TOOL_CALLS][1]", ""},
       {"[TOOL] [1]", ""}});
}

TEST(Calls, TheOnlyCallThatIsAllowedEndsTheText) {
  for (const CallForm& form : call_forms()) {
    MessageParser parser = parser_of(form, {.several = false});
    EXPECT_EQ(read_at_each_cut(parser, spell(form, {"{}", "{}"})), "|f {}");
    parser.push(spell(form, {"{}"}), false);
    EXPECT_TRUE(parser.has_ended());
  }
}

TEST(Calls, WhereOnlyCallsCanComeNoCutLeavesText) {
  for (const CallForm& form : call_forms()) {
    const std::string whole = spell(form, {"{}", "{}"});
    for (std::size_t size = 0; size <= whole.size(); ++size) {
      const std::string shown =
          read(parser_of(form, {.only_calls = true}), {whole.substr(0, size)});
      EXPECT_TRUE(shown.empty() || shown.starts_with("|f {")) << shown;
    }
  }
}

TEST(Calls, ArgumentsAreNotHeldBack) {
  MessageParser parser = parser_of(hermes);
  EXPECT_EQ(parser.push(R"(<tool_call>{"name": "f", "arguments": {"a)", false).calls,
            (std::vector<ToolCall>{{.name = "f", .arguments = R"({"a)"}}));
  EXPECT_EQ(parser.push("b", false).calls, (std::vector<ToolCall>{{.arguments = "b"}}));
}

// Reading what is held again for each byte would take hours.
TEST(Calls, LongRunsOfAnythingTakeLinearTime) {
  for (const std::string opening : {"", "<think>", "<tool_call>", R"(<tool_call>{"arguments": {)",
                                    R"(<tool_call>{"name": "f"})"}) {
    for (const char filler : {' ', '[', '<'}) {
      MessageParser parser = thinker(Start::kBeforeTag, parser_of(hermes));
      parser.push(opening, false);
      for (int i = 0; i < 500'000; ++i) parser.push({filler}, false);
      parser.push("x", true);
    }
  }
}

TEST(Reasoning, OpensOnlyAtTheStart) {
  expect_outcomes(thinker(Start::kBeforeTag),
                  {{"\n<think>\na <b>\n\nc\n</think>\n\nd </think> ", "a <b>\n\nc~d </think> "},
                   {"<think>\n\n</think>\n\na", "a"},
                   {"<think>cut </thi", "cut </thi~"},
                   {" a <think>b</think>", ""},
                   {"<<think>a", ""},
                   {" <thi", ""}});
}

TEST(Reasoning, MayBeOpenedByThePrompt) {
  expect_outcomes(
      thinker(Start::kAfterTag),
      {{"\na</think>b", "a~b"}, {"<think>a</think>b", "a~b"}, {"</think>b", "b"}, {"<", "<~"}});
  expect_outcomes(thinker(Start::kInsideReasoning), {{" and so</think>b", " and so~b"}});
}

TEST(Reasoning, HoldsNoCalls) {
  const std::string call = spell(hermes, {"{}"});
  expect_outcomes(thinker(Start::kAfterTag, parser_of(hermes)),
                  {{call + "</think>" + call, call + "~|f {}"}});
}

TEST(MessageParser, ATextInAFormatComesThroughAsItIs) {
  MessageParser parser(/*has_format=*/true);
  parser.expect_calls(llama, {"f"}, {});
  expect_outcomes(thinker(Start::kBeforeTag, parser), {{"<think> a</think>\n\n yes", "a~ yes"},
                                                       {R"({"name": "f"})", ""},
                                                       {R"({"name": "f", "arguments": {}})", ""},
                                                       {R"({"parameters": {}, "name": "f"})", ""}});
  for (const CallForm& form : call_forms()) {
    parser.expect_calls(form, {"f"}, {});
    expect_outcomes(parser, {{spell(form, {"{}", R"({"a": 1})"}), R"(|f {}|f {"a": 1})"}});
  }
}

}  // namespace
}  // namespace weft
