#include "weft/engine/hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <initializer_list>
#include <iostream>
#include <sstream>

namespace weft::hub {
namespace {

namespace fs = std::filesystem;

// The first of the variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& fallback = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

// A container's user may have no home, and then shares /tmp.
fs::path home_folder() {
  if (std::string home = variable({"HOME"}); !home.empty()) return home;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : fs::temp_directory_path();
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string value = variable(names, fallback);
  return value.starts_with("~/") ? home_folder() / value.substr(2) : fs::path(value);
}

bool flag_variable(const char* name) {
  std::string value = variable({name});
  std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::toupper(c); });
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

std::chrono::seconds timeout_variable(const char* name, std::chrono::seconds fallback) {
  // A day stands for "never", since libcurl refuses very long timeouts.
  constexpr std::chrono::seconds kLongest = std::chrono::hours(24);
  const std::chrono::seconds value(std::strtoll(variable({name}).c_str(), nullptr, 10));
  return value.count() > 0 ? std::min(value, kLongest) : fallback;
}

// One word, so that a line break never reaches a header.
std::string read_token(const fs::path& home) {
  std::string token;
  std::istringstream(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) >> token;
  if (token.empty()) std::ifstream(path_variable({"HF_TOKEN_PATH"}, home / "token")) >> token;
  return token;
}

}  // namespace

Settings settings_from_environment() {
  const fs::path caches = path_variable({"XDG_CACHE_HOME"}, home_folder() / ".cache");
  const fs::path home = path_variable({"HF_HOME"}, caches / "huggingface");
  Settings settings{
      .endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co"),
      .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
      .token = read_token(home),
      .offline = flag_variable("HF_HUB_OFFLINE") || flag_variable("TRANSFORMERS_OFFLINE"),
      .ca_bundle = variable({"CURL_CA_BUNDLE", "SSL_CERT_FILE"}),
      .log = &std::cerr,
      .log_is_terminal = isatty(STDERR_FILENO) != 0};
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.metadata_timeout = timeout_variable("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout);
  settings.download_timeout =
      timeout_variable("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  return settings;
}

}  // namespace weft::hub
