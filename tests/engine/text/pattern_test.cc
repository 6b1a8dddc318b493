#include "weft/engine/text/pattern.h"

#include <gmock/gmock.h>

#include "weft/tests/support/errors.h"

namespace weft {
namespace {

using test::error_of;
using testing::AllOf;
using testing::HasSubstr;

// The expected texts are those of the `tokenizers` library's Replace.
TEST(Pattern, ANestedClassAddsItsMembersToTheOuterOne) {
  const std::pair<const char*, const char*> cases[] = {
      {"[a[bc]]", "___d1 .:^-[](|)"},         {"[^a[bc]]", "abc____________"},
      {"[[a-c][[1]\\s]]", "___d__.:^-[](|)"}, {"[[a]^]", "_bcd1 .:_-[](|)"},
      {"[[.a.]]", "_bcd1 _:^-[](|)"},         {"[]a[\\]b]]", "__cd1 .:^-[_(|)"},
      {"[^]a[b]]", "ab_________]___"},        {"[\\x6[1]]", "abcd_ .:^-[](|)"},
      {"\\[]|[(|[d])]", "abc_1 .:^-____"}};
  for (const auto& [expression, expected] : cases) {
    EXPECT_EQ(Pattern::regex(expression).replace_all("abcd1 .:^-[](|)", "_"), expected)
        << expression;
  }
}

TEST(Pattern, RefusesAClassThatWouldMeanSomethingElseWithoutItsInnerBrackets) {
  for (const char* expression : {"[a[^b]]", "[[:alpha:]]", "[a[]b]]", "[a-z&&b]", "[a-[c]]",
                                 "[[a]-c]", "[a[-c]]", "[[a-]c]"}) {
    EXPECT_THAT(error_of([&] { Pattern::regex(expression); }),
                AllOf(HasSubstr(expression), HasSubstr("not supported")));
  }
  EXPECT_THAT(error_of([] { Pattern::regex("[a[b]"); }), HasSubstr("is wrong"));
}

}  // namespace
}  // namespace weft
