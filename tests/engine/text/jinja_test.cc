#include <gtest/gtest.h>
#include <nlohmann/json.hpp>
#include <pthread.h>

#include <ctime>
#include <fstream>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>

#include "weft/engine/text/jinja/evaluator.h"
#include "weft/engine/text/jinja/from_json.h"
#include "weft/engine/text/jinja/parser.h"
#include "weft/engine/text/utf8.h"
#include "weft/tests/support/errors.h"

namespace weft::jinja {
namespace {

using Json = nlohmann::ordered_json;
using test::HasSubstr;

const Json& language() {
  static const Json json = Json::parse(std::ifstream(WEFT_CHAT_DATA "/language.json"));
  return json;
}

std::string rendered(const std::string& source, const Limits& limits = {}) {
  Sandbox sandbox(limits);
  return render(*parse(source), from_json(language()["variables"], sandbox).items(), sandbox);
}

// Any other kind of exception fails the test.
std::string refusal(const std::string& source, const Limits& limits = {}) {
  try {
    return "(no error) " + rendered(source, limits).substr(0, 100);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}

std::string times(int count, const std::string& text) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

std::string loop(int count, const std::string& body) {
  return "{% for i in range(" + std::to_string(count) + ") %}" + body + "{% endfor %}";
}

std::string computing(const std::string& expression) {
  return "{% set x = " + expression + " %}";
}

std::string printing(const std::string& expression) {
  return "{{ " + expression + " }}";
}

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kStackBytes = 8 << 20;  // The guards around variables make frames far larger.
#else
constexpr size_t kStackBytes = 2 << 20;  // A quarter of what a thread gets by default.
#endif

void on_small_stack(std::function<void()> action) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  const auto run = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &action), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(Jinja, PrintsAndRefusesWhatJinja2Does) {
  ASSERT_GT(language()["cases"].size(), 200);
  for (const Json& expected : language()["cases"]) {
    SCOPED_TRACE(expected["template"].dump());
    if (expected.contains("error")) {
      EXPECT_THAT(refusal(expected["template"]), testing::Not(HasSubstr("(no error)")));
    } else {
      EXPECT_NO_THROW(
          EXPECT_EQ(rendered(expected["template"]), expected["prompt"].get<std::string>()));
    }
  }
}

TEST(Jinja, TellsTheDate) {
  const auto today = [] {
    const std::time_t now = std::time(nullptr);
    return std::to_string(std::localtime(&now)->tm_yday + 1);
  };
  const std::string before = today();
  const std::string day = rendered("{{ strftime_now('%j') | int }}");
  EXPECT_THAT(day, testing::AnyOf(before, today()));
}

TEST(Jinja, NamesTheLineAndTheCause) {
  EXPECT_EQ(refusal("a\n{# b\n#}{{ 1 }}\n{{ tool.name }}"), "line 4: 'tool' is undefined");
  EXPECT_EQ(refusal("\n{{ 'a' + 1 }}"), "line 2: cannot add a string and an integer");
  EXPECT_EQ(refusal("{% if 1 %}\n\na"),
            "line 3: expected 'endif', but got the end of the template");
  EXPECT_EQ(refusal("{{ raise_exception('roles must ' ~ 'alternate') }}"), "roles must alternate");
  EXPECT_THAT(refusal("\xFF"), HasSubstr("not valid UTF-8"));
}

TEST(Jinja, RefusesWhatItLacksByName) {
  for (const std::string tag : {"include", "import", "from", "extends", "block", "autoescape"}) {
    EXPECT_THAT(refusal("{% " + tag + " 'a' %}"), HasSubstr("the tag '" + tag + "' is not"));
  }
  EXPECT_THAT(refusal("{{ 'a' | wordwrap }}"), HasSubstr("'wordwrap' is not supported"));
  EXPECT_THAT(refusal("{{ [1] | map('urlize') | list }}"), HasSubstr("'urlize' is not supported"));
  EXPECT_THAT(refusal("{{ 'a'.center(3) }}"), HasSubstr("'center' is not supported"));
  EXPECT_THAT(refusal("{{ 1 | tojson(default=1) }}"), HasSubstr("'default' is not supported"));
  EXPECT_THAT(refusal("{% for a in [] recursive %}{% endfor %}"), HasSubstr("recursive loops"));
  EXPECT_THAT(refusal("{{ dict(**{}) }}"), HasSubstr("** is not supported"));
  EXPECT_THAT(refusal("{{ '%x' % 1 }}"), HasSubstr("'%x' is not supported"));
  EXPECT_THAT(refusal("{{ '{:3}'.format(1) }}"), HasSubstr("':' in a field"));
  for (const std::string large : {"2 ** 63", "9223372036854775807 + 1", "9223372036854775808",
                                  "1e19 | int", "(-9223372036854775807 - 1) // -1"}) {
    EXPECT_THAT(refusal("{{ " + large + " }}"), HasSubstr("more than 64 bits")) << large;
  }
}

TEST(Jinja, StopsLoopsAtTheDefaultLimitOnTime) {
  EXPECT_THAT(
      refusal(
          "{% set r = range(100000) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"),
      HasSubstr("limit of 50000000 steps"));
}

TEST(Jinja, CountsTheWorkOfEachOperationOnALargeValue) {
  const std::string large =
      "{% set s = ' ' * 100 * 1000 %}{% set t = ' ' * 100 * 1000 %}{% set l = range(10000) %}";
  const Limits limits{.steps = 300'000};
  ASSERT_EQ(rendered(large + loop(100, "{% set x = s %}"), limits), "");
  for (const std::string work : {"s == t",
                                 "s < t",
                                 "'x' in s",
                                 "s | length",
                                 "s[-1]",
                                 "s[90000:]",
                                 "s.strip()",
                                 "s.split()",
                                 "s.rfind(' x')",
                                 "s.rfind('x')",
                                 "s.count(' ')",
                                 "s.isspace()",
                                 "s | upper",
                                 "s | tojson",
                                 "s | int",
                                 "s.splitlines()",
                                 "s.startswith(t)",
                                 "s.format()",
                                 "s % ()",
                                 "'xxx'.strip(s)",
                                 "{s: 1}[t]",
                                 "-1 in l",
                                 "l | sum",
                                 "l | max",
                                 "l | sort",
                                 "l | unique",
                                 "l | select('none')",
                                 "l | join",
                                 "l.count(1)",
                                 "l[::2]",
                                 "[1] | map(attribute=s)"}) {
    EXPECT_THAT(refusal(large + loop(100, computing(work)), limits),
                HasSubstr("limit of 300000 steps"))
        << work;
  }
}

TEST(Jinja, BoundsWorkOnValuesThatShareTheirParts) {
  const std::string doubled = "{% set n = namespace(a=[1], b=[1]) %}" +
                              loop(60, "{% set n.a = [n.a, n.a] %}{% set n.b = [n.b, n.b] %}");
  for (const std::string work : {"n.a == n.b", "n.a < n.b", "n.a", "n.a | tojson"}) {
    EXPECT_THAT(refusal(doubled + printing(work), {.steps = 100'000}), HasSubstr("steps"));
  }
}

TEST(Jinja, BoundsOutputAndMemory) {
  const Limits limits{.memory_bytes = 4'000'000, .text_bytes = 1'000'000};
  const std::string ns = "{% set n = namespace(s='ab', l=[1]) %}";
  for (const std::string& source :
       {loop(2000, std::string(1000, 'x')), ns + loop(60, "{% set n.s = n.s + n.s %}"),
        std::string("{{ 'ab' * 10 ** 15 }}"), std::string("{{ [1] | tojson(indent=10 ** 15) }}"),
        std::string("{{ ('a' * 2000).replace('a', 'b' * 2000) }}"),
        std::string("{{ ''.zfill(10 ** 15) }}")}) {
    EXPECT_THAT(refusal(source, limits), HasSubstr("limit of 1000000 bytes")) << source;
  }
  for (const std::string& source :
       {ns + loop(60, "{% set n.l = n.l + n.l %}"), std::string("{{ [1] * 10 ** 15 }}"),
        std::string("{{ ('a' * 500000) | list }}"), loop(100, "{% set s = 'a' * 100000 %}"),
        loop(100000, "{% macro m() %}{% endmacro %}")}) {
    EXPECT_THAT(refusal(source, limits), HasSubstr("limit of 4000000 bytes of memory")) << source;
  }
}

TEST(Jinja, CountsTheOperandsThatEachLevelOfAMacroHolds) {
  const std::string source =
      "{% macro m() %}{{ [" + times(10'000, "1,") + "m()] }}{% endmacro %}{{ m() }}";
  EXPECT_THAT(refusal(source, {.memory_bytes = 4'000'000}), HasSubstr("bytes of memory"));
}

TEST(Jinja, ReachesNothingOfPythonOrTheHost) {
  for (const std::string name :
       {"text.__class__", "people[0].__class__", "range.__globals__", "namespace().__init__",
        "text.format.__self__", "self", "cycler", "lipsum", "open", "os"}) {
    EXPECT_EQ(rendered(printing(name + " is defined")), "False") << name;
  }
  EXPECT_THAT(refusal("{{ '{0.__class__}'.format(text) }}"), HasSubstr("'.' in a field"));
}

TEST(Jinja, BuildsALongStringPieceByPieceInLinearMemory) {
  const std::string source = "{% set n = namespace(s='') %}" +
                             loop(5000, "{% set n.s = n.s + '" + std::string(100, 'x') + "' %}") +
                             "{{ n.s }}";
  EXPECT_EQ(rendered(source, {.memory_bytes = 4'000'000}), std::string(500'000, 'x'));
}

TEST(Jinja, BoundsTheDepthOfSyntaxCallsAndValues) {
  on_small_stack([] {
    const std::pair<std::string, std::string> nests[] = {
        {"(", ")"},  {"[", "]"},  {"{1:", "}"},         {"-", ""},         {"not ", ""},
        {"f(", ")"}, {"a[", "]"}, {"1 if 1 else ", ""}, {"1 is in [", "]"}};
    for (const auto& [opening, closing] : nests) {
      EXPECT_THAT(refusal("{{ " + times(20'000, opening) + "1" + times(20'000, closing) + " }}"),
                  HasSubstr("128 levels"))
          << opening;
    }
    EXPECT_THAT(refusal(times(20'000, "{% if 1 %}")), HasSubstr("128 levels"));
    EXPECT_THAT(refusal("{% set " + times(20'000, "(") + "a" + times(20'000, ")") + " = 1 %}"),
                HasSubstr("128 levels"));

    const std::string deep = "{% set n = namespace(a=[], b=[]) %}" +
                             loop(20'000, "{% set n.a = [n.a] %}{% set n.b = [n.b] %}");
    for (const std::string& source :
         {"{{ 1" + times(20'000, "|abs") + " }}", "{{ text" + times(20'000, "[0]") + " }}",
          "{{ 'a' | map(" + times(2'000, "'map',") + "'trim') }}",
          std::string(
              "{% macro m() %}{% for a in [1] if m() %}{% endfor %}{% endmacro %}{{ m() }}"),
          std::string("{% macro m(a=m()) %}{% endmacro %}{{ m() }}"),
          std::string("{% set n = namespace() %}{% set n.n = n %}{{ n }}"), deep + "{{ n.a }}",
          deep + "{{ n.a | tojson }}", deep + "{{ n.a == n.b }}"}) {
      EXPECT_THAT(refusal(source), HasSubstr("512 levels")) << source.substr(0, 100);
    }
  });
}

TEST(Jinja, TakesLongChainsForFlat) {
  EXPECT_EQ(rendered("{{ 0" + times(5000, " + 1") + " }}"), "5000");
  EXPECT_EQ(rendered("{% if 0 %}" + times(5000, "{% elif 0 %}") + "{% else %}a{% endif %}"), "a");
}

TEST(Jinja, KeepsALoopAndAMacroUsableAfterTheirBlock) {
  EXPECT_EQ(rendered("{% set n = namespace() %}{% for a in 'xyz' if a %}{% macro m() %}{{ a }}"
                     "{% endmacro %}{% set n.m = m %}{% set n.loop = loop %}{% break %}{% endfor %}"
                     "{{ n.m() }}{{ n.loop.index }}{{ n.loop.length is integer }}"),
            "x1True");
}

TEST(Jinja, GivesValidTextOrAnErrorForDamagedTemplates) {
  std::mt19937 random(1);
  const Json& cases = language()["cases"];
  const auto any_source = [&] {
    return cases[random() % cases.size()]["template"].get<std::string>();
  };
  for (int round = 0; round < 20'000; ++round) {
    std::string source = any_source();
    const std::string donor = any_source();
    source.replace(random() % source.size(), random() % 8,
                   donor.substr(random() % donor.size(), random() % 8));
    std::string text;
    try {
      text = rendered(source, {.steps = 100'000});
    } catch (const std::invalid_argument& error) {
      text = error.what();
    }
    ASSERT_NO_THROW(require_utf8(text, "the result")) << source;
  }
}

}  // namespace
}  // namespace weft::jinja
