// Where the hub and its cache are, and how to talk to the hub.
#pragma once

#include <chrono>
#include <filesystem>
#include <iosfwd>
#include <string>

#include "weft/engine/hub/hub.h"

namespace weft::hub {

struct Settings {
  std::string endpoint;  // Without a final slash.
  std::filesystem::path cache;
  std::string token{};
  bool offline = false;
  std::string ca_bundle{};  // Empty for the system's.
  // How long the hub may stay silent.
  std::chrono::seconds metadata_timeout{10};
  std::chrono::seconds download_timeout{30};
  // Doubles with each attempt that brings no new bytes.
  std::chrono::milliseconds retry_delay{500};
  std::ostream* log = nullptr;  // Takes progress and warnings. Not null.
  bool log_is_terminal = false;
};

// Reads the variables that huggingface_hub reads, and logs to standard error.
Settings settings_from_environment();

// locate_model, with the settings given.
std::filesystem::path locate(const ModelSource& source, const Settings& settings);

}  // namespace weft::hub
