#include "weft/server/http/errors.h"

#include <fmt/core.h>

#include "weft/server/frontend/json.h"
#include "weft/server/http/requests.h"

namespace weft::http {
namespace {

int status_of(RequestError::Kind kind) {
  switch (kind) {
    case RequestError::Kind::kInvalid:
      return 400;
    case RequestError::Kind::kUnauthenticated:
      return 401;
    case RequestError::Kind::kOverloaded:
      return 429;
    case RequestError::Kind::kDeadline:
      return 504;
    case RequestError::Kind::kUnavailable:
      return 503;
    case RequestError::Kind::kInternal:
      break;
  }
  return 500;
}

const char* type_of(int status) {
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

const char* code_of(int status) {
  if (status == 401) return "invalid_api_key";
  return status == 429 ? "rate_limit_exceeded" : "";
}

std::string quote_or_null(const std::string& text) {
  return text.empty() ? "null" : quote(text);
}

}  // namespace

ApiError ApiError::from(const RequestError& error) {
  const int status = status_of(error.kind);
  return {status, error.message, error.field, code_of(status)};
}

ApiError ApiError::from(const std::exception& error) {
  if (dynamic_cast<const UnknownModel*>(&error) != nullptr) {
    return {404, error.what(), "model", "model_not_found"};
  }
  return from(RequestError::from(error));
}

std::string ApiError::json() const {
  return fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})",
                     quote(message), type_of(status), quote_or_null(param), quote_or_null(code));
}

Head head_for(const std::string& id, const char* content_type) {
  return {.headers = {{"Content-Type", content_type}, {"X-Request-Id", id}}};
}

Piece json_response(const std::string& id, std::string json) {
  return {.head = head_for(id, "application/json"), .bytes = std::move(json)};
}

Piece error_response(const std::string& id, const ApiError& error) {
  Piece response = json_response(id, error.json());
  response.head->status = error.status;
  if (error.status == 401) response.head->headers.emplace_back("WWW-Authenticate", "Bearer");
  if (error.status == 429 || error.status == 503) {
    response.head->headers.emplace_back("Retry-After", "1");
  }
  return response;
}

}  // namespace weft::http
