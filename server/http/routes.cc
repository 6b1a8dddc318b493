#include "weft/server/http/routes.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>

#include "weft/server/frontend/json.h"
#include "weft/server/http/errors.h"

namespace weft::http {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";

struct Call {
  HttpRequest request;
  std::string id;
  Frontend& frontend;
  std::shared_ptr<Responder> responder;
  std::shared_ptr<WriterThreads> writers;

  const ServedModel& model() const { return frontend.model(); }
  RequestLabel label() const { return {.id = id, .api = "http"}; }
  void reply(std::string json) const { responder->send(json_response(id, std::move(json))); }
};

enum class RouteKind : std::uint8_t {
  kProbe,  // For balancers and dashboards, so it needs no API key.
  kQuery,
  kGeneration,  // Is logged and counted, however it ends.
};

struct Route {
  std::string_view method;
  std::string_view path;  // One that ends in a slash stands for all below it.
  void (*run)(const Call&);
  RouteKind kind = RouteKind::kQuery;

  bool matches(std::string_view wanted) const {
    return path.ends_with('/') ? wanted.starts_with(path) : wanted == path;
  }
};

ApiError not_ready() {
  return {503, "the server is not ready: it is starting its ranks or shutting down"};
}

void health(const Call& call) {
  if (!call.frontend.ready()) return call.responder->send(error_response(call.id, not_ready()));
  call.responder->send({.head = head_for(call.id, "text/plain")});
}

void metrics(const Call& call) {
  call.responder->send({.head = head_for(call.id, "text/plain; version=0.0.4; charset=utf-8"),
                        .bytes = call.frontend.metrics_text()});
}

std::string model_json(const std::string& name, const ServedModel& model) {
  return fmt::format(
      R"({{"id":{},"object":"model","created":{},"owned_by":"weft","max_model_len":{}}})",
      quote(name), model.loaded_at, model.max_model_len);
}

void list_models(const Call& call) {
  const ServedModel& model = call.model();
  std::string models = model_json(model.name, model);
  for (const std::string& alias : model.aliases) models += ',' + model_json(alias, model);
  call.reply(fmt::format(R"({{"object":"list","data":[{}]}})", models));
}

void show_model(const Call& call) {
  const std::string wanted = call.request.path.substr(kModelPrefix.size());
  if (wanted.empty()) return list_models(call);
  if (!call.model().is_named(wanted)) throw UnknownModel(wanted, call.model().name);
  call.reply(model_json(wanted, call.model()));
}

void tokenize(const Call& call) {
  const auto ids = call.frontend.tokenize(read_tokenize(*call.request.body, call.model()));
  call.reply(fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}],"token_strs":null}})",
                         ids.size(), call.model().max_model_len, fmt::join(ids, ",")));
}

void detokenize(const Call& call) {
  const auto ids = read_detokenize(*call.request.body, call.model());
  call.reply(fmt::format(R"({{"prompt":{}}})", quote(call.frontend.detokenize(ids, "tokens", {}))));
}

template <Dialect kDialect>
void generate(const Call& call) {
  GenerationBody generation = read_generation(kDialect, *call.request.body, call.model());
  generation.request.label = call.label();
  generate_and_relay(std::move(generation), call.frontend, call.responder, call.writers);
}

constexpr Route kRoutes[] = {
    {"POST", "/v1/completions", generate<Dialect::kCompletion>, RouteKind::kGeneration},
    {"POST", "/v1/chat/completions", generate<Dialect::kChat>, RouteKind::kGeneration},
    {"GET", "/v1/models", list_models},
    {"GET", kModelPrefix, show_model},
    {"POST", "/tokenize", tokenize},
    {"POST", "/detokenize", detokenize},
    {"GET", "/health", health, RouteKind::kProbe},
    {"GET", "/metrics", metrics, RouteKind::kProbe},
};

void refuse(const Route& route, const Call& call, RequestError::Kind kind, const ApiError& error) {
  if (route.kind == RouteKind::kGeneration) call.frontend.record_refusal(call.label(), kind);
  call.responder->send(error_response(call.id, error));
}

void run(const Route& route, const Call& call) {
  if (route.kind != RouteKind::kGeneration && call.responder->abandoned().stop_requested()) return;
  try {
    route.run(call);
  } catch (const std::exception& error) {
    refuse(route, call, RequestError::from(error).kind, ApiError::from(error));
  }
}

Piece no_such_route(const std::string& id, const HttpRequest& request) {
  std::string message = fmt::format("there is no route {}; the routes are", excerpt(request.path));
  for (const Route& route : kRoutes) {
    if (route.path != kModelPrefix) message += fmt::format(" {},", route.path);
  }
  message.pop_back();
  return error_response(id, {.status = 404, .message = message, .code = "unknown_url"});
}

Piece wrong_method(const std::string& id, const Route& route) {
  Piece response = error_response(id, {405, fmt::format("{} takes {}", route.path, route.method)});
  response.head->headers.emplace_back("Allow", route.method == "GET" ? "GET, HEAD" : route.method);
  return response;
}

}  // namespace

void Routes::shut_down() {
  writers_->small.close();
  writers_->large.close();
}

void Routes::handle(HttpRequest request, std::shared_ptr<Responder> responder) {
  const std::string id = request_id(request.header("x-request-id"));
  const Route* route =
      std::ranges::find_if(kRoutes, [&](const Route& one) { return one.matches(request.path); });
  if (route == std::end(kRoutes)) return responder->send(no_such_route(id, request));
  if (route->method != request.method) return responder->send(wrong_method(id, *route));
  Frontend* frontend = frontend_;
  if (frontend == nullptr) return responder->send(error_response(id, not_ready()));

  const Call call{std::move(request), id, *frontend, std::move(responder), writers_};
  if (const auto error = frontend->check_key(call.request.header("authorization"));
      error && route->kind != RouteKind::kProbe) {
    return refuse(*route, call, error->kind, ApiError::from(*error));
  }
  // Only routes that read a body can take long.
  if (route->method == "GET") return run(*route, call);
  if (const auto error = frontend->defer(call.request.body->size(), [=] { run(*route, call); })) {
    refuse(*route, call, error->kind, ApiError::from(*error));
  }
}

Piece Routes::refusal(int status, const std::string& message) {
  return error_response(request_id(), {status, message});
}

}  // namespace weft::http
