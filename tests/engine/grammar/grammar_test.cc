// That grammars take what they should, and refuse by name. test_grammar_walks.py shows that they
// take nothing else.
#include <gmock/gmock.h>

#include "weft/engine/grammar/compiler.h"
#include "weft/engine/grammar/time_account.h"
#include "weft/engine/text/vocabulary.h"
#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using ::testing::ElementsAre;
using Ids = std::vector<TokenId>;
using Texts = std::vector<std::string>;

// In the tokenizer "qwen", the first three are special and the last two are not.
constexpr TokenId kEnd = 640;
constexpr TokenId kImStart = 641;
constexpr TokenId kImEnd = 642;
constexpr TokenId kThink = 643;
constexpr int kWideVocab = 700;

GrammarSpec schema(std::string json) {
  return {.format = GrammarSpec::JsonSchema{std::move(json)}};
}

GrammarSpec regex(std::string pattern) {
  return {.format = GrammarSpec::Regex{std::move(pattern)}};
}

std::string times(int count, const std::string& text) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

class GrammarTest : public testing::Test {
 protected:
  explicit GrammarTest(const std::string& name = "qwen")
      : tokenizer_(WEFT_TOKENIZER_DATA "/" + name) {}

  void use(const GrammarSpec& spec, Job job = {.prompt = {100}, .stop_tokens = {kEnd}}) {
    compiler_.compile(compiler_.translate(spec))->constrain(job, Ids{kEnd});
    grammar_ = job.grammar;
  }

  Ids ids(std::string_view text) const {
    return tokenizer_.encode(text, {.add_special_tokens = false});
  }

  static Ids allowed_after(Matcher& matcher, const Ids& output) {
    const auto mask = matcher.allowed_after(output);
    Ids allowed;
    for (TokenId id = 0; id < std::ssize(mask) * 32; ++id) {
      if ((mask[id / 32] >> (id % 32) & 1) != 0) allowed.push_back(id);
    }
    return allowed;
  }

  Ids allowed_after(std::string_view text) const {
    return allowed_after(*grammar_->start(), ids(text));
  }

  bool takes(Ids tokens) const {
    tokens.push_back(kEnd);
    const auto matcher = grammar_->start();
    Ids output;
    for (const TokenId next : tokens) {
      if (std::ranges::count(allowed_after(*matcher, output), next) == 0) return false;
      output.push_back(next);
    }
    return true;
  }

  void expect(const GrammarSpec& spec, const Texts& taken, const Texts& others) {
    use(spec);
    for (const std::string& text : taken) EXPECT_TRUE(takes(ids(text))) << text;
    for (const std::string& text : others) EXPECT_FALSE(takes(ids(text))) << text;
  }

  std::string refusal(const GrammarSpec& spec) const {
    return error_of([&] { compiler_.translate(spec); });
  }

  Tokenizer tokenizer_;
  GrammarCompiler compiler_{tokenizer_, kWideVocab};
  std::shared_ptr<const Grammar> grammar_;
};

TEST_F(GrammarTest, AnyObjectIsCompactOrIndentedWithBoundedSpace) {
  expect({.format = GrammarSpec::JsonObject{}},
         {"{}", R"( {"a":[1,-2.5e3,true,null],"":{"b":"\n\u00e9\ud83e\uddf5 é"}})",
          "{\n  \"a\": [\n    1\n  ]\n}", "{\n\t\"a\": []\n}"},
         {"[]", "{", "{} ", "{  }", "{\n\n}", R"({"a":01})", R"({"a":"\ud83e"})", "{\"a\":\"\t\"}",
          R"({"a":1,})", "{\n" + times(25, " ") + "}"});
}

TEST_F(GrammarTest, NumbersReachTheirBounds) {
  expect(schema(R"({"type": "integer", "minimum": -20.5, "exclusiveMaximum": 1e3})"),
         {"-20", "-1", "0", "7", "999"}, {"-21", "1000", "1.5", "-0", "007"});
  expect(schema(R"({"type": "number", "exclusiveMinimum": 0, "maximum": 12.25})"),
         {"0.0001", "9.99", "12", "12.25", "12.2500", "12.2"},
         {"0", "0.0", "-0.1", "12.251", "13", "100", "0.9999999999999999999"});
  expect(schema(R"({"type": "integer", "minimum": 0, "multipleOf": 15})"), {"0", "45", "15000"},
         {"10", "-15"});
  expect(schema(R"({"type": "integer", "minimum": 0, "maximum": 18446744073709551615})"),
         {"18446744073709551615"}, {"18446744073709551616"});
}

TEST_F(GrammarTest, StringsMeetPatternFormatAndLengthAtOnce) {
  expect(schema(R"({"type": "string", "minLength": 2, "maxLength": 4})"),
         {R"("ab")", R"("éé日本")"}, {R"("a")", R"("abcde")", "\"a\tb\""});
  expect(schema(R"({"type": "string", "minLength": 5})"), {R"("abcde\n\"f")"}, {R"("abcd")"});
  expect(schema(R"({"pattern": "^[a-z][a-z0-9]*$", "maxLength": 5000, "minLength": 3})"),
         {R"("ab1")", '"' + times(5000, "a") + '"'},
         {R"("1ab")", R"("ab")", '"' + times(5001, "a") + '"'});
  expect(schema(R"({"pattern": "b\\d"})"), {R"("ab1\n")"}, {R"("ab")"});
  expect(schema(R"({"format": "uri", "maxLength": 2083})"),
         {"\"https://a.example.org:8080/" + times(200, "b") + "?c=d\""}, {R"("a b")"});
  expect(schema(R"({"format": "date-time"})"), {R"("2024-02-29T23:59:59.5+01:00")"},
         {R"("2023-02-29T00:00:00Z")", R"("1900-02-29T00:00:00Z")"});
}

TEST_F(GrammarTest, AStringOfLimitedLengthHasEscapes) {
  const std::string code = R"x(a = 1\nprint(\"hi\")\n\n)x";
  const auto quoted = [](const std::string& text) { return '"' + text + '"'; };
  expect(
      schema(R"({"maxLength": 10000})"),
      {quoted(code), quoted(times(30, code)), quoted(times(3000, "a") + code + times(5000, "b"))},
      {quoted(R"(\x)"), quoted(R"(\n)" + times(10000, "a"))});
  EXPECT_TRUE(takes(ids(quoted(times(100, times(39, "a") + R"(\n)")))));
  EXPECT_TRUE(takes(ids(quoted(times(290, R"(\n)")))));
  expect(schema(R"({"maxLength": 255})"), {quoted(times(127, R"(\n)"))}, {});
  expect(schema(R"({"minLength": 3, "maxLength": 5})"),
         {R"("\n\t\\")", R"("a\nbcd")", R"("abcd\"")", R"("\ud83e\uddf5name")"},
         {R"("a\n")", R"("\nabcde")", R"("abcde\n")", R"("\n\n\n\n\n\n")"});
  expect(schema(R"({"minLength": 5})"), {R"("\n\nabc")", quoted(code)}, {R"("\n\nab")"});
  for (const char* json : {R"({"minLength": 100, "maxLength": 1000})", R"({"minLength": 100})"}) {
    expect(schema(json), {quoted(times(6, code))}, {quoted(times(5, code))});
  }
  expect(schema(R"({"pattern": "^.{1,50}$"})"), {R"("say \"a\"")"}, {R"("a\nb")"});
}

TEST_F(GrammarTest, NullableAddsNullToAType) {
  expect(schema(R"({"nullable": true, "type": "string", "maxLength": 2})"), {"null", R"("a")"},
         {"1"});
  expect(schema(R"({"type": "string", "nullable": false})"), {R"("a")"}, {"null"});
  expect(schema(R"({"type": "integer", "nullable": true, "enum": [1]})"), {"1"}, {"null"});
}

TEST_F(GrammarTest, TakesWhatGeneratorsWrite) {
  expect(schema(R"({"anyOf": [{"not": {}}, {"type": "null"}]})"), {"null"}, {"1", "{}"});
  expect(schema(R"({"items": [{"const": 1}, {"const": 2}], "additionalItems": {"const": 3}})"),
         {"[1]", "[1,2,3,3]"}, {"[2]", "[1,2,2]"});
  expect(schema(R"({"items": [{"const": 1}], "additionalItems": false})"), {"[1]"}, {"[1,1]"});
  expect(schema(R"({"type": "integer", "format": "uint8", "minimum": 0})"), {"7"}, {"-7"});
  expect(schema(R"({"format": "starts_with", "pattern": "^a.*"})"), {R"("ab")"}, {R"("b")"});
  expect(regex(R"([\w-\.]+ [+-\d])"), {"a-b.c -", "_ 1"}, {"/ 1", "a ,"});
}

TEST_F(GrammarTest, PropertyNamesHoldForListedAndFurtherNames) {
  expect(schema(R"({"propertyNames": {"enum": ["a", "b"]}, "required": ["a"]})"),
         {R"({"a":1})", R"({"a":1,"b":2})"}, {R"({"a":1,"c":2})", R"({"a":1,"a":2})"});
  expect(schema(R"({"propertyNames": {"pattern": "^[a-z.]+$"}, "additionalProperties": true,
                    "properties": {"a.": {"const": 1}, "B": {}}})"),
         {R"({"a.":1,"ab":2,"a.b":3})"}, {R"({"B":1})", R"({"a.":2})", R"({"C":1})"});
}

TEST_F(GrammarTest, AToolsArgumentsAreAnObject) {
  const auto tool = [](const char* parameters) {
    return GrammarSpec{.tool_calls =
                           GrammarSpec::ToolCalls{.tools = {{"f", "f(", parameters, ")"}}}};
  };
  expect(tool("{}"), {R"(f({"a": 1}))"}, {"f(1)", "f([])"});
  expect(tool(R"({"anyOf": [{"type": "integer"}, {"required": ["a"]}]})"), {R"(f({"a": 1}))"},
         {"f(1)", "f({})"});
  EXPECT_THAT(refusal(tool(R"({"anyOf": [{"type": "integer"}]})")),
              HasSubstr("the tool f cannot be enforced: at #/anyOf/0, no object is allowed"));
}

TEST_F(GrammarTest, ArraysTakeEachCountBetweenTheirBounds) {
  use(schema(R"({"prefixItems": [{"const": 0}], "items": {"const": 1}, "minItems": 6,
                 "maxItems": 28})"));
  for (int count = 1; count < 32; ++count) {
    EXPECT_EQ(takes(ids("[0" + times(count - 1, ", 1") + "]")), count >= 6 && count <= 28) << count;
  }
  expect(schema(R"({"type": "array", "maxItems": 1000000000})"), {"[]", "[1,[],3]"}, {});
}

TEST_F(GrammarTest, AFurtherPropertyCannotStandInForAListedOne) {
  expect(schema(R"({"properties": {"ab": {"type": "null"}, "ac": {"type": "null"}},
                    "required": ["ac"], "additionalProperties": {"type": "integer"}})"),
         {R"({"ac":null})", R"({"ab":null,"ac":null,"a":1,"abc":2,"":3,"c":4,"z\n":5})"},
         {"{}", R"({"ac":null,"ab":1})", R"({"ac":null,"a\u0062":1})"});
}

TEST_F(GrammarTest, SubschemasCombineAndRecur) {
  expect(schema(R"({"$defs": {"a": {"properties": {"x": {"type": "number"}}}}, "$ref": "#/$defs/a",
                    "allOf": [{"properties": {"x": {"enum": [1, "1", 9]}}, "required": ["x"]}],
                    "properties": {"x": {"maximum": 5}}})"),
         {R"({"x":1})"}, {R"({"x":9})", R"({"x":"1"})", "{}"});
  expect(schema(R"({"properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}},
                    "required": ["next"]})"),
         {times(100, R"({"next":)") + "null" + times(100, "}")}, {"{}"});
}

TEST_F(GrammarTest, ARegexOrAChoiceIsTheWholeText) {
  expect(regex(R"((?!00)\d{2,3}(-[^\s-]+)?|)"), {"", "01", "123-é日"}, {"00", "1", "12-", "12 "});
  expect({.format = GrammarSpec::Choices{{"yes", "yes, \"é\"", ""}}}, {"yes", "yes, \"é\"", ""},
         {"ye", " yes"});
}

TEST_F(GrammarTest, RefusesASchemaByKeywordAndPlace) {
  std::string chain = R"({"$ref": "#/$defs/0", "$defs": {)";
  for (int i = 0; i < 1000; ++i) {
    chain += '"' + std::to_string(i) + R"(": {"$ref": "#/$defs/)" + std::to_string(i + 1) + "\"},";
  }
  std::string values = R"({"enum": [0)";
  for (int i = 0; i < 5000; ++i) values += ",\"" + std::to_string(i) + " is one of many\"";
  const std::string either = R"({"anyOf": [{"minLength": 1}, {"minLength": 2}]},)";

  const std::pair<std::string, const char*> cases[] = {
      {"{", "response_format cannot be enforced: it is not valid JSON"},
      {"[]", "at #, a schema must be an object or a boolean"},
      {times(10'000, R"({"items":)") + "{}" + times(10'000, "}"), "nested more than 64 deep"},
      {R"({"title": ")" + times(1 << 20, "a") + "\"}", "too large"},
      {values + "]}", "too large"},
      {R"({"allOf": [)" + times(40, either) + "{}]}", "too complex"},
      {R"({"$ref": "#"})", "at #, $ref leads back here"},
      {R"({"anyOf": [{"type": "null"}, {"allOf": [{"$ref": "#"}]}]})", "$ref leads back here"},
      {chain + R"("1000": {}}})", "nest more than 64 deep"},
      {R"({"properties": {"a": {"$ref": "#"}}, "required": ["a"]})", "it requires itself"},
      {R"({"$ref": "#/$defs/a"})", "at #/$ref, $ref leads nowhere"},
      {R"({"$ref": "other.json"})", "a pointer into this schema"},
      {R"({"properties": {"a/b": {"not": {"const": 1}}}})",
       "at #/properties/a~1b/not, the keyword not is"},
      {R"({"items": {"uniqueItems": true}})", "at #/items/uniqueItems, the keyword uniqueItems"},
      {R"({"items": {"$id": "a"}})", "the keyword $id"},
      {R"({"type": "text"})", "at #/type, type must be null, boolean"},
      {R"({"format": "colour"})", "the format colour is not supported"},
      {R"({"multipleOf": 0.1})", "multipleOf must be a whole number"},
      {R"({"minLength": -1})", "minLength must be a whole number"},
      {R"({"exclusiveMinimum": true})", "exclusiveMinimum must be a number"},
      {R"({"pattern": "(a)\\1"})", "at #/pattern, backreferences"},
      {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", "branch 0 and branch 1 of oneOf"},
      {R"({"minProperties": 2})", "minProperties cannot"},
      {R"({"patternProperties": {"a": {}}, "required": ["a"]})", "patternProperties cannot"},
      {R"({"propertyNames": {"const": "b"}, "required": ["a"]})", "no value can be written"},
      {R"({"format": "regex", "pattern": "a"})", "the format regex is not supported"},
      {R"({"type": "number", "minimum": 1e20})", "more digits than 20"},
      {R"({"additionalItems": false})", "additionalItems must be beside a list"},
      {R"({"const": [1], "maxItems": 0})", "in enum or const cannot"},
      {R"({"const": 100000000000000000001})", "more than 64 bits"},
      {R"({"required": ["a"], "properties": {"a": {"minimum": 2, "maximum": 1}}})",
       "at #/properties/a, no value can be written"}};
  for (const auto& [json, words] : cases) {
    EXPECT_THAT(refusal(schema(json)), HasSubstr(words)) << json.substr(0, 100);
  }
}

TEST_F(GrammarTest, RefusesARegexThatIsUnsupportedOrCostly) {
  const std::pair<std::string, const char*> cases[] = {
      {"(a", "not closed"},
      {"a**", "nothing to repeat"},
      {"[z-a]", "ends before it starts"},
      {R"(\bword)", R"(\b is not supported)"},
      {"(?<=a)b", "lookbehind"},
      {"(?i)a", "flags"},
      {"((?=a).)*", "lookahead inside"},
      {"\xFF", "UTF-8"},
      {"a^", "no text meets it"},
      {"a{99999999999}", "a repeat must be below"},
      {"((a{999}){999}){999}", "too complex"},
      {"(((){999}){999}){999}", "too complex"},
      {"[ab]*a[ab]{30}", "more than 8192 states"},
      {".{1,2000}!", "too"},
      {times(5000, "(") + times(5000, ")"), "nest more than 64"}};
  for (const auto& [pattern, words] : cases) {
    EXPECT_THAT(refusal(regex(pattern)), HasSubstr(words)) << pattern.substr(0, 100);
  }
  EXPECT_THAT(refusal({.format = GrammarSpec::Choices{}}), HasSubstr("the list is empty"));
}

TEST_F(GrammarTest, ToolCallsHaveTheirMarkersAndNoOtherSpecialToken) {
  GrammarSpec spec{.tool_calls = GrammarSpec::ToolCalls{
                       .tools = {{"f", "f(", R"({"properties": {"a": {"type": "string"}}})", ")"},
                                 {"g", "g(", "", ")"}},
                       .prefix = "<|im_start|>[",
                       .separator = ", ",
                       .suffix = "]"}};
  const std::string two = R"(<|im_start|>[f({"a": "b"}), g({"c": 1})])";
  expect(spec, {"<|im_start|>[g({})]"}, {two, "<|im_start|>[]", "[g({})]"});
  EXPECT_THAT(allowed_after(""), ElementsAre(kImStart));
  for (const TokenId id : allowed_after(R"(<|im_start|>[f({"a": ")")) {
    EXPECT_TRUE(id < kEnd || id == kThink || id == kThink + 1) << id;
  }
  spec.tool_calls->several = true;
  spec.format = GrammarSpec::Choices{{"no"}};
  expect(spec, {two, "no"}, {R"(<|im_start|>[f({"a": 1})])"});

  spec.tool_calls->tools[1].schema_json = R"({"if": {}})";
  EXPECT_THAT(refusal(spec), HasSubstr("the parameters of the tool g cannot be enforced: at #/if"));
}

TEST_F(GrammarTest, TextMayLeadUpToCallsAndHasTheirMarkerNowhereElse) {
  for (const std::string sign : {"<call>", "<|im_start|>"}) {
    GrammarSpec spec{.tool_calls = GrammarSpec::ToolCalls{.tools = {{"f", "f(", "", ")"}},
                                                          .prefix = sign + "[",
                                                          .suffix = "]",
                                                          .end_of_text = sign}};
    const std::string call = sign + "[f({})]";
    expect(spec, {"", "a \"é\" <cal <", "f(", call, "Let me check.\n" + call, "<<c" + call},
           {sign, "a" + sign + "a", "a" + sign + "[g({})]", call + "a", "<|im_end|>"});

    spec.tool_calls->prefix = "[";
    expect(spec, {"", " ", "a[", "[f({})]", "\n[f({})]", call, " " + call, "a" + call},
           {"[a", " [a", "a" + sign});
  }
}

TEST(TimeAccount, AJobEarnsItsTimeOnceAStepHoweverManyChoicesItHas) {
  const auto error_after_steps = [](int choices, int microseconds_each) {
    grammar::TimeAccount account;
    for (int i = 0; i < choices; ++i) account.join();
    try {
      for (int mask = 0; mask < 2000 * choices; ++mask) {
        account.charge(std::chrono::microseconds(microseconds_each), 1, "tools");
      }
    } catch (const GrammarError& error) {
      return error.field() + ": " + error.what();
    }
    return std::string();
  };
  EXPECT_EQ(error_after_steps(1, 5000), "");
  EXPECT_EQ(error_after_steps(128, 250), "");
  EXPECT_THAT(error_after_steps(1, 6000), HasSubstr("tools: tools takes too long to follow"));
  EXPECT_THAT(error_after_steps(128, 400),
              HasSubstr("128 choices took more than 37 ms a step; lower n"));
}

TEST_F(GrammarTest, ReasoningIsFreeUpToItsMarkerOfWhateverTokens) {
  for (const auto& [begin, end] : {std::pair<std::string, std::string>("<think>", "</think>"),
                                   {"<|im_start|>", "<|im_end|>"},
                                   {"so:", "aab t"}}) {
    GrammarSpec spec = regex("he?|x");
    spec.reasoning = {.end = end};
    const std::string thought = "\n{ \"é <a" + end;
    expect(spec, {end + "x", thought + "\n\nx"},
           {"x", thought, thought + "y", thought + "hx", thought + " x"});
    spec.reasoning->begin = begin;
    expect(spec, {"x", begin + thought + "x"}, {thought + "x", begin + "x"});
  }
  // " the" would end the last of those markers, and start the answer unchecked.
  ASSERT_EQ(ids(" the").size(), 1);
  EXPECT_THAT(allowed_after("so:aab"), testing::Not(testing::Contains(ids(" the")[0])));
  EXPECT_THAT(allowed_after("so:aa"), testing::Contains(ids(" the")[0]));
  EXPECT_THAT(allowed_after("so:"), testing::Not(testing::Contains(kImEnd)));
}

TEST_F(GrammarTest, StopTokensWaitForTheEndAndForMinTokensUnlessNothingElseCanFollow) {
  const TokenId x = ids("x")[0];
  const TokenId q = ids("q")[0];
  use(regex("x[xq]?q?"), {.prompt = {x}, .stop_tokens = {kImEnd}, .min_tokens = 2});
  EXPECT_THAT(allowed_after(""), ElementsAre(x));
  EXPECT_THAT(allowed_after("x"), ElementsAre(q, x));
  EXPECT_THAT(allowed_after("xq"), ElementsAre(q, kImEnd));

  // As with ignore_eos.
  use(regex("xq?"), {.prompt = {x}});
  EXPECT_THAT(allowed_after("x"), ElementsAre(q));
  EXPECT_THAT(allowed_after("xq"), ElementsAre(kEnd));

  use(regex("xq"), {.prompt = {x}, .stop_tokens = {q}});
  EXPECT_THAT(error_of([&] { allowed_after("x"); }), HasSubstr("stop_token_ids"));
  EXPECT_THAT(error_of([&] { allowed_after("q"); }), HasSubstr("the grammar rules out"));

  Job endless{.prompt = {x}};
  const auto grammar = compiler_.compile(compiler_.translate(regex("x")));
  EXPECT_THAT(error_of([&] { grammar->constrain(endless, {}); }), HasSubstr("no end-of-sequence"));
}

class ByteFallbackTest : public GrammarTest {
 protected:
  ByteFallbackTest() : GrammarTest("llama2") {}
};

TEST_F(ByteFallbackTest, ASpaceThatTheDecoderWouldDropDoesNotOpenAText) {
  const Ids spaced = ids("a é🧵");
  use(regex(" ?a é🧵"));
  EXPECT_TRUE(takes(spaced));
  use(regex(" ?a é🧵"), {.prompt = {1}, .stop_tokens = {kEnd}});
  EXPECT_FALSE(takes(spaced));
}

}  // namespace
}  // namespace weft::test
