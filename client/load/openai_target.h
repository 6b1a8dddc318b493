// Load for any server with OpenAI's API: prompts of random words, streamed over HTTP.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/client/load/target.h"

namespace weft::load {

enum class Route { kCompletions, kChat };

struct OpenAiOptions {
  std::string base_url{};  // With or without /v1. If empty, the next two name the server.
  std::string host = "127.0.0.1";
  int port = 8000;
  std::string endpoint{};              // The route's path, if it is not OpenAI's.
  std::vector<std::string> headers{};  // Each as KEY=VALUE.
  std::string extra_body{};            // A JSON merge patch for each request.
};

// Throws std::invalid_argument if one is malformed.
void check_options(const OpenAiOptions& options);

// Sends two short requests, to learn how many words make a prompt of a given length, and throws
// std::runtime_error if they fail. The API key defaults to OPENAI_API_KEY.
std::unique_ptr<Target> open_openai_target(const OpenAiOptions& options, Route route,
                                           const RequestOptions& request, int connections);

}  // namespace weft::load
