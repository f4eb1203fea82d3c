#include "userspace/api/http/http_api.hpp"

#include <re2/re2.h>

#include "base/embedded.hpp"
#include "userspace/api/http/endpoints.hpp"
#include "userspace/common/percent.hpp"

CORDON_EMBEDDED(openapi_json)

namespace cordon::api {
namespace {

std::string_view route_of(const HttpRequest& request) {
  return std::string_view(request.target).substr(0, request.target.find('?'));
}

struct Endpoint {
  std::string_view method;
  std::string_view route;  // in which * is a session's name, and a file's path
  void (*serve)(HttpCall&);
};

constexpr Endpoint kEndpoints[] = {
    {"POST", "/v1/actions", post_action},
    {"POST", "/v1/tool", post_tool},
    {"POST", "/mcp", post_mcp},
    {"GET", "/v1/sessions", list_sessions},
    {"DELETE", "/v1/sessions/*", delete_session},
    {"POST", "/v1/sessions/*/actions", post_action},
    {"POST", "/v1/sessions/*/mcp", post_mcp},
    {"GET", "/v1/sessions/*/files/*", get_file},
    {"PUT", "/v1/sessions/*/files/*", put_file},
};

struct Route {
  const Endpoint* endpoint = nullptr;  // null if the URL does not take the request's method
  std::string methods;                 // that it takes; empty if there is no such URL
  std::string session;
  std::string file;
};

Route find_route(const HttpRequest& request) {
  static const RE2 in_session("/v1/sessions/([^/]+)(?:(/actions|/mcp)|/files(/.+))?", RE2::Latin1);
  std::string pattern(route_of(request)), session, last, file;
  if (RE2::FullMatch(pattern, in_session, &session, &last, &file))
    pattern = "/v1/sessions/*" + (file.empty() ? last : "/files/*");
  const auto name = percent_decode(session), path = percent_decode(file);
  if (!name || !path) return {};
  Route route{.session = *name, .file = *path};
  for (const Endpoint& endpoint : kEndpoints) {
    if (endpoint.route != pattern) continue;
    route.methods.append(route.methods.empty() ? "" : ", ").append(endpoint.method);
    if (endpoint.method == request.method) route.endpoint = &endpoint;
  }
  return route;
}

HttpResponse with_header(HttpResponse response, const char* name, const std::string& value) {
  response.headers.emplace_back(name, value);
  return response;
}

}  // namespace

HttpApi::HttpApi(IoContext& io, controller::Controller& controller, const HttpSettings& settings)
    : io_(io),
      controller_(controller),
      clients_(load_clients(controller, settings)),
      server_(io, server_options(settings),
              [this](HttpRequest request, const auto& reply) { handle(std::move(request), reply); }) {}

HttpServerOptions HttpApi::server_options(const HttpSettings& settings) {
  return {.listen = settings.listen,
          .tls = settings.tls,
          .require_client_certificate = false,
          .max_body_bytes = settings.request_bytes,
          .max_connections = 4096,
          .timeout = settings.request_timeout,
          .screen = [this](const HttpRequest& request) { return answer_from_head(request); }};
}

std::function<void()> HttpApi::prepare_reload(const HttpSettings& settings) {
  return [this, clients = load_clients(controller_, settings), use_tls = server_.prepare_tls(settings.tls)] {
    clients_ = clients;
    use_tls();
  };
}

std::shared_ptr<RemoteClient> HttpApi::sender(const HttpRequest& request) const {
  for (const auto& client : clients_) {
    if (client->made(request)) return client;
  }
  return nullptr;
}

// No body is read until its sender is known.
std::optional<HttpResponse> HttpApi::answer_from_head(const HttpRequest& request) const {
  const std::string_view route = route_of(request);
  const bool draining = controller_.load().draining;
  constexpr std::string_view kDraining = "busy: the controller is shutting down";
  if (request.method == "GET" && route == "/readyz")
    return draining ? busy_response(kDraining)
                    : HttpResponse{200, {{"Content-Type", "text/plain"}}, "ready\n"};
  if (request.method == "GET" && route == "/v1/openapi.json")
    return HttpResponse{200, {{"Content-Type", "application/json"}}, std::string(openapi_json())};
  const Route found = find_route(request);
  if (found.methods.empty()) return error_response(404, "not_found", "see /v1/openapi.json");
  // A browser would send its user's client certificate on any page's behalf.
  if (find_header(request.headers, "Origin"))
    return error_response(403, "forbidden", "web pages may not call Cordon");
  const auto client = sender(request);
  if (!client) {
    return with_header(
        error_response(401, "unauthenticated", "give a known bearer token or client certificate"),
        "WWW-Authenticate", "Bearer");
  }
  if (!found.endpoint)
    return with_header(error_response(405, "invalid", "use " + found.methods), "Allow", found.methods);
  if (draining) return busy_response(kDraining);
  if (client->worker().is_swamped()) return busy_response("busy: too many large requests are in flight");
  return {};
}

void HttpApi::handle(HttpRequest request, const std::shared_ptr<HttpReply>& reply) {
  // A reload may have revoked the sender while its body arrived.
  if (const auto refusal = answer_from_head(request)) return reply->send(*refusal);
  Route route = find_route(request);
  HttpCall call{io_,   sender(request),          std::move(request),
                reply, std::move(route.session), std::move(route.file)};
  route.endpoint->serve(call);
}

}  // namespace cordon::api
