// OpenAI's error objects, and the responses that carry JSON.
#pragma once

#include <exception>
#include <string>

#include "weft/server/frontend/request.h"
#include "weft/server/http/exchange.h"

namespace weft::http {

struct ApiError {
  int status = 500;
  std::string message{};
  std::string param{};
  std::string code{};

  static ApiError from(const RequestError& error);
  static ApiError from(const std::exception& error);

  // {"error": {...}}
  std::string json() const;
};

// `id` becomes x-request-id.
Head head_for(const std::string& id, const char* content_type);
Piece json_response(const std::string& id, std::string json);
Piece error_response(const std::string& id, const ApiError& error);

}  // namespace weft::http
