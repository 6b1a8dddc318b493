#include "weft/engine/text/generation_defaults.h"

#include <gmock/gmock.h>

#include "weft/tests/support/errors.h"
#include "weft/tests/support/temp_folder.h"

namespace weft {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(GenerationDefaults, ComeFromTheGenerationConfigAloneWhereThereIsOne) {
  const test::TempFolder folder;
  folder.write("config.json", R"({"eos_token_id": 2, "top_k": 40, "top_p": null})");
  GenerationDefaults defaults = read_generation_defaults(folder.path());
  EXPECT_THAT(defaults.eos_token_ids, ElementsAre(2));
  EXPECT_EQ(defaults.top_k, 40);
  EXPECT_FALSE(defaults.temperature || defaults.top_p);

  folder.write("generation_config.json",
               R"({"eos_token_id": [7, 9], "temperature": 0.6, "top_p": 1})");
  defaults = read_generation_defaults(folder.path());
  EXPECT_THAT(defaults.eos_token_ids, ElementsAre(7, 9));
  EXPECT_EQ(defaults.temperature, 0.6F);
  EXPECT_EQ(defaults.top_p, 1.0F);
  EXPECT_FALSE(defaults.top_k);
}

TEST(GenerationDefaults, TakeTheTextModelsStopTokensWhereTheWholeModelHasNone) {
  const test::TempFolder folder;
  folder.write("config.json", R"({"eos_token_id": null, "text_config": {"eos_token_id": 1}})");
  EXPECT_THAT(read_generation_defaults(folder.path()).eos_token_ids, ElementsAre(1));
  folder.write("config.json", R"({"eos_token_id": [1, 106], "text_config": {"eos_token_id": 1}})");
  EXPECT_THAT(read_generation_defaults(folder.path()).eos_token_ids, ElementsAre(1, 106));
}

TEST(GenerationDefaults, NameTheFileAndTheKeyThatIsWrong) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"eos_token_id": [1, "2"]})", "eos_token_id must be an integer"},
      {R"({"eos_token_id": 4294967296})", "eos_token_id is 4294967296"},
      {R"({"temperature": -1})", "temperature is -1"},
      {R"({"top_p": 0})", "top_p is 0"},
      {"[]", "no JSON object"},
      {R"({"top)", "damaged"}};
  for (const auto& [content, cause] : cases) {
    const test::TempFolder folder;
    folder.write("generation_config.json", content);
    EXPECT_THAT(test::error_of([&] { read_generation_defaults(folder.path()); }),
                AllOf(HasSubstr("generation_config.json"), HasSubstr(cause)));
  }
}

}  // namespace
}  // namespace weft
