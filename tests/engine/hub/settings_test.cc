#include "weft/engine/hub/settings.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>
#include <vector>

#include "weft/tests/support/temp_folder.h"

namespace weft::hub {
namespace {

// The settings of a process that has only these variables.
Settings settings_with(std::vector<std::string> variables) {
  std::vector<char*> pointers(variables.size() + 1);
  for (size_t i = 0; i < variables.size(); ++i) pointers[i] = variables[i].data();
  char** const saved = std::exchange(environ, pointers.data());
  Settings settings = settings_from_environment();
  environ = saved;
  return settings;
}

class SettingsTest : public testing::Test {
 protected:
  Settings with(std::vector<std::string> variables) const {
    variables.push_back("HOME=" + home.path().string());
    return settings_with(std::move(variables));
  }

  test::TempFolder home;
};

TEST_F(SettingsTest, FindTheCacheWhereHuggingfaceHubDoes) {
  EXPECT_EQ(with({}).cache, home.path() / ".cache/huggingface/hub");
  EXPECT_EQ(with({"XDG_CACHE_HOME=~/x"}).cache, home.path() / "x/huggingface/hub");
  EXPECT_EQ(with({"XDG_CACHE_HOME=~/x", "HF_HOME=~/h"}).cache, home.path() / "h/hub");
  EXPECT_EQ(with({"HF_HOME=~/h", "HUGGINGFACE_HUB_CACHE=old"}).cache, "old");
  EXPECT_EQ(with({"HUGGINGFACE_HUB_CACHE=old", "HF_HUB_CACHE=new"}).cache, "new");
}

TEST_F(SettingsTest, TakeTheTokenFromAVariableOrAFile) {
  EXPECT_EQ(with({}).token, "");
  home.write(".cache/huggingface/token", "saved\n");
  home.write("other", "named");
  EXPECT_EQ(with({"HF_TOKEN="}).token, "saved");
  EXPECT_EQ(with({"HF_TOKEN_PATH=~/other"}).token, "named");
  EXPECT_EQ(with({"HF_TOKEN=given\r\n"}).token, "given");
}

TEST_F(SettingsTest, ReadTheNetworkVariables) {
  EXPECT_TRUE(with({"HF_HUB_OFFLINE=yes"}).offline);
  EXPECT_FALSE(with({"HF_HUB_OFFLINE=0"}).offline);
  EXPECT_EQ(with({"HF_ENDPOINT=https://mirror.invalid/"}).endpoint, "https://mirror.invalid");
  EXPECT_EQ(with({"SSL_CERT_FILE=a"}).ca_bundle, "a");
  EXPECT_EQ(with({"SSL_CERT_FILE=a", "CURL_CA_BUNDLE=b"}).ca_bundle, "b");
  EXPECT_EQ(with({"HF_HUB_DOWNLOAD_TIMEOUT=300"}).download_timeout.count(), 300);
  EXPECT_EQ(with({"HF_HUB_ETAG_TIMEOUT=9999999999"}).metadata_timeout.count(), 86400);
}

}  // namespace
}  // namespace weft::hub
