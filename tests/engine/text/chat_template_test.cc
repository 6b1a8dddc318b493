#include "weft/engine/text/chat_template.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <fstream>
#include <stdexcept>
#include <string>

#include "chat_case.h"
#include "weft/tests/support/errors.h"
#include "weft/tests/support/temp_folder.h"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;
using test::error_of;
using test::HasSubstr;

constexpr const char* kHello = R"([{"role": "user", "content": "Hi"}])";
constexpr const char* kOnePart =
    R"([{"role": "user", "content": [{"type": "text", "text": "Hi"}]}])";
constexpr const char* kTwoParts = R"([{"role": "user", "content": [{"type": "text", "text": "a"},
                                                                   {"type": "text", "text": "b"}]}])";

class ChatTemplateTest : public testing::Test {
 protected:
  std::string render(std::string_view source, std::string_view messages = kHello,
                     const ChatOptions& options = {}) const {
    return ChatTemplate(folder.path(), source).render(Json::parse(messages), options);
  }

  // Any other kind of exception fails the test.
  std::string refusal(std::string_view source, std::string_view messages = kHello,
                      const ChatOptions& options = {}) const {
    try {
      return "(no error) " + render(source, messages, options);
    } catch (const std::invalid_argument& error) {
      return error.what();
    }
  }

  test::TempFolder folder;
};

TEST_F(ChatTemplateTest, DoesNotWaitOnAPipeInTheCheckpoint) {
  ASSERT_EQ(mkfifo((folder.path() / "chat_template.jinja").c_str(), 0600), 0);
  EXPECT_THAT(ChatTemplate(folder.path()).problem().value_or(""), HasSubstr("it is a pipe"));
}

TEST_F(ChatTemplateTest, GivesThePromptsOfTransformers) {
  const Json data = Json::parse(std::ifstream(WEFT_CHAT_DATA "/prompts.json"));
  folder.write("tokenizer_config.json", data["tokens"].dump());
  ASSERT_GE(data["cases"].size(), 40);
  for (const Json& expected : data["cases"]) {
    const std::string file = expected["file"];
    const std::string name = expected["name"];
    SCOPED_TRACE(testing::Message() << file << " " << name);
    const ChatTemplate chat(folder.path(), WEFT_CHAT_DATA "/" + file);
    const auto run = [&] { return test::render_case(chat, data["conversations"][name]); };
    if (expected.contains("error")) {
      EXPECT_EQ(error_of(run), "chat template: " + expected["error"].get<std::string>());
    } else {
      EXPECT_EQ(run(), expected["prompt"].get<std::string>());
    }
  }
}

TEST_F(ChatTemplateTest, PrefersTheTemplateFileToTheJsonFiles) {
  folder.write("tokenizer_config.json", R"({"chat_template": "config"})");
  EXPECT_EQ(render(""), "config");
  folder.write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(render(""), "json");
  folder.write("chat_template.jinja", "file\n");
  EXPECT_EQ(render(""), "file");
  EXPECT_EQ(ChatTemplate(folder.path()).problem(), std::nullopt);
}

TEST_F(ChatTemplateTest, PicksTheNamedTemplateForTools) {
  const Json tools = Json::parse(R"([{"type": "function"}])");
  const Json no_tools = Json::array();
  folder.write("tokenizer_config.json", R"({"chat_template": [
      {"name": "rag", "template": "{% broken"}, {"name": "tool_use", "template": "{{ tools }}"},
      {"name": "default", "template": "plain {{ tools }}"}]})");
  EXPECT_EQ(render(""), "plain None");
  EXPECT_EQ(render("", kHello, {.tools = &no_tools}), "plain None");
  EXPECT_EQ(render("", kHello, {.tools = &tools}), "[{'type': 'function'}]");

  folder.write("additional_chat_templates/tool_use.jinja", "{% broken %}");
  EXPECT_EQ(render(""), "plain None");
  EXPECT_THAT(refusal("", kHello, {.tools = &tools}), HasSubstr("'broken' is not supported"));
}

TEST_F(ChatTemplateTest, ReadsSpecialTokensAsStringsOrObjects) {
  folder.write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": {"content": "</s>"},
      "pad_token": null, "add_bos_token": true, "extra_special_tokens": {"boi_token": "<i>"}})");
  folder.write("special_tokens_map.json", R"({"bos_token": "old", "unk_token": "<?>"})");
  EXPECT_EQ(render("{{ [bos_token, eos_token, pad_token, add_bos_token, boi_token, unk_token] }}"),
            "['<s>', '</s>', Undefined, Undefined, '<i>', '<?>']");
}

TEST_F(ChatTemplateTest, LoadsACheckpointWithoutAUsableTemplateAndRefusesOnlyChat) {
  const auto expect_problem = [&](const char* cause) {
    const auto problem = ChatTemplate(folder.path()).problem();
    ASSERT_TRUE(problem);
    EXPECT_THAT(*problem, testing::AllOf(HasSubstr(cause), HasSubstr("--chat-template")));
    EXPECT_EQ(refusal(""), *problem);
  };
  expect_problem("has no chat template");
  folder.write("tokenizer_config.json", R"({"chat_template": 7})");
  expect_problem("must be a string or a list");
  folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "default"}]})");
  expect_problem("tokenizer_config.json is damaged");
  folder.write("chat_template.jinja", "\n{% include 'a' %}");
  expect_problem("line 2: the tag 'include' is not supported");
  folder.write("chat_template.jinja", std::string(2 << 20, 'a'));
  expect_problem("longer than the limit");
}

TEST_F(ChatTemplateTest, TakesAReplacementAsAFileOrAsText) {
  folder.write("chat_template.jinja", "{% broken");
  EXPECT_EQ(render(folder.write("{mine}.jinja", "file").string()), "file");
  EXPECT_EQ(render("{{ 'text' }}" + std::string(5000, '.')), "text" + std::string(5000, '.'));

  const auto failure = [&](const std::string& replacement) {
    return error_of([&] { return ChatTemplate(folder.path(), replacement); });
  };
  EXPECT_THAT(failure("mistyped.jinja"), HasSubstr("cannot read mistyped.jinja: No such file"));
  EXPECT_THAT(failure(folder.path()), HasSubstr("Is a directory"));
  EXPECT_THAT(failure("{{ a"), HasSubstr("cannot use --chat-template: line 1"));
}

TEST_F(ChatTemplateTest, GivesPartsAsAStringToATemplateThatExpectsOne) {
  for (const char* source :
       {"{{ messages[0].content }}", "{{ '' + messages[0].content }}",
        "{{ messages[0].content | trim }}", "{{ messages[0].content.strip() }}",
        R"({{ (messages[0].content | tojson)[1:-1] | replace('\\n', '\n') }})",
        "{{ messages[0].content if messages[0].content is string }}"}) {
    EXPECT_EQ(render(source, kOnePart), "Hi") << source;
    EXPECT_EQ(render(source, kTwoParts), "a\nb") << source;
  }
}

TEST_F(ChatTemplateTest, GivesPartsToATemplateThatLoopsOverThem) {
  const std::string loop = "{% for part in content %}<{{ part.text }}>{% endfor %}";
  const std::string start = "{% set content = messages[0].content %}";
  EXPECT_EQ(render(start + loop, kTwoParts), "<a><b>");
  EXPECT_EQ(render(start + loop, kHello), "<Hi>");

  const std::string either =
      start + "{% if content is string %}{{ content }}{% else %}" + loop + "{% endif %}";
  EXPECT_EQ(render(either, kTwoParts), "<a><b>");
  EXPECT_EQ(render(either, kHello), "Hi");
}

TEST_F(ChatTemplateTest, GivesEachRoleTheFormThatItTakes) {
  EXPECT_EQ(render("{% for m in messages %}{{ m.content | join('', 'text') if m.role == 'user' "
                   "else '(' + m.content + ')' }}{% endfor %}",
                   R"([{"role": "system", "content": [{"type": "text", "text": "a"}]},
                       {"role": "user", "content": "b"}])"),
            "(a)b");
}

TEST_F(ChatTemplateTest, ParsesArgumentsAndDropsWhatClientsSendForNothing) {
  EXPECT_EQ(render("{{ messages[0].tool_calls | map(attribute='function.arguments') | list }} "
                   "{{ messages[1] }}",
                   R"([{"role": "assistant", "tool_calls": [
                         {"function": {"arguments": "{\"z\": [1, -2, 0.5, null], \"a\": {\"b\": true}}"}},
                         {"function": {"arguments": ""}}, {"function": {"arguments": "{\"cut"}}]},
                       {"role": "assistant", "content": null, "tool_calls": [], "refusal": null}])"),
            R"([{'z': [1, -2, 0.5, None], 'a': {'b': True}}, {}, '{"cut'] )"
            "{'role': 'assistant', 'content': ''}");
}

TEST_F(ChatTemplateTest, PassesVariablesButKeepsTheConversation) {
  const Json variables = Json::parse(
      R"({"mood": "calm", "documents": [1], "messages": [], "add_generation_prompt": false})");
  EXPECT_EQ(render("{{ mood }} {{ documents }} {{ messages | length }} {{ add_generation_prompt }}",
                   kHello, {.variables = &variables}),
            "calm [1] 1 True");
}

TEST_F(ChatTemplateTest, ContinuesTheLastPartOfTheLastMessage) {
  const ChatOptions continued{.add_generation_prompt = false, .continue_final_message = true};
  const char* source = "{% for part in messages[-1].content %}<{{ part.text }}>{% endfor %}";
  EXPECT_EQ(render(source, kTwoParts, continued), "<a><b");
  EXPECT_THAT(refusal("{{ 1 }}", kHello, continued),
              HasSubstr("leaves the last message's end out"));
  EXPECT_THAT(refusal(source, kHello, {.continue_final_message = true}),
              HasSubstr("needs add_generation_prompt to be false"));
}

TEST_F(ChatTemplateTest, NamesWhatIsMalformed) {
  const char* source = "{{ messages }}";
  const auto second = [&](const std::string& message) {
    return refusal(source, R"([{"role": "user"}, )" + message + "]");
  };
  EXPECT_THAT(refusal(source, "[]"), HasSubstr("at least one message"));
  EXPECT_THAT(refusal(source, R"({"role": "user"})"), HasSubstr("must be a list"));
  EXPECT_EQ(second("7"), "messages[1] must be an object");
  EXPECT_EQ(second("{}"), "messages[1].role must be a string");
  EXPECT_THAT(second(R"({"role": "a", "content": 1})"), HasSubstr("[1].content must be a string"));
  EXPECT_THAT(second(R"({"role": "a", "content": ["b"]})"), HasSubstr("[1].content[0] must be"));
  EXPECT_THAT(second(R"({"role": "a", "content": [{"type": "image_url"}]})"),
              HasSubstr("has the type 'image_url'"));
  EXPECT_THAT(second(R"({"role": "a", "tool_calls": 1})"), HasSubstr("tool_calls must be a list"));

  const Json number = 1;
  EXPECT_EQ(refusal(source, kHello, {.tools = &number}), "tools must be a list");
  EXPECT_THAT(refusal(source, kHello, {.variables = &number}), HasSubstr("must be an object"));
  const Json bytes = {{"name", "\xC3"}};
  EXPECT_THAT(refusal(source, kHello, {.variables = &bytes}), HasSubstr("not valid UTF-8"));
}

TEST_F(ChatTemplateTest, RefusesInputThatIsNestedTooDeeply) {
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  const Json tools = Json::parse(deep);
  EXPECT_THAT(refusal("{{ 1 }}", kHello, {.tools = &tools}), HasSubstr("512 levels"));
  EXPECT_THAT(refusal("{{ 1 }}", R"([{"role": "a", "tool_calls": [{"function": {"arguments": ")" +
                                     deep + "\"}}]}]"),
              HasSubstr("512 levels"));
}

TEST_F(ChatTemplateTest, HasRoomForAConversationOfMillionsOfTokens) {
  folder.write("tokenizer_config.json", R"({"eos_token": "</s>"})");
  Json messages;
  for (int i = 0; i < 10'000; ++i) {
    messages.push_back(
        {{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", std::string(1600, 'x')}});
  }
  for (const std::string file : {"plain.jinja", "agent.jinja"}) {
    EXPECT_GT(ChatTemplate(folder.path(), WEFT_CHAT_DATA "/" + file).render(messages).size(),
              16'000'000);
  }
}

}  // namespace
}  // namespace weft
