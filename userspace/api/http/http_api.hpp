#pragma once

#include <functional>
#include <optional>

#include "userspace/api/http/clients.hpp"

namespace cordon::api {

// The remote API: always TLS, and nothing but readiness and the API's description without credentials.
class HttpApi {
 public:
  // Throws Error.
  HttpApi(IoContext& io, controller::Controller& controller, const HttpSettings& settings);

  // Reads the tokens and certificates, or throws Error. The result puts them to use, and cannot fail.
  std::function<void()> prepare_reload(const HttpSettings& settings);
  // Stops listening, and calls back once every answer has been sent.
  void shut_down(std::function<void()> done) { server_.shut_down(std::move(done)); }

 private:
  HttpServerOptions server_options(const HttpSettings& settings);
  std::shared_ptr<RemoteClient> sender(const HttpRequest& request) const;
  std::optional<HttpResponse> answer_from_head(const HttpRequest& request) const;
  void handle(HttpRequest request, const std::shared_ptr<HttpReply>& reply);

  IoContext& io_;
  controller::Controller& controller_;
  RemoteClients clients_;
  HttpServer server_;
};

}  // namespace cordon::api
