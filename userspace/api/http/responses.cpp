// The forms of answer that the endpoints share.

#include <utility>

#include "userspace/api/http/endpoints.hpp"
#include "userspace/common/json.hpp"

namespace cordon::api {

HttpResponse json_text_response(int status, std::string text) {
  return {
      status, {{"Content-Type", "application/json"}, {"Cache-Control", "no-store"}}, std::move(text += '\n')};
}

HttpResponse json_response(int status, const Json& body) {
  return json_text_response(status, dump_json(body));
}

HttpResponse error_response(int status, std::string_view code, std::string_view message) {
  return json_response(status, {{"error", {{"code", code}, {"message", message}}}});
}

HttpResponse busy_response(std::string_view message) {
  HttpResponse response = error_response(503, "busy", message);
  response.headers.emplace_back("Retry-After", "1");
  return response;
}

HttpResponse refusal_response(const controller::Refusal& refusal) {
  using Cause = controller::Refusal::Cause;
  if (refusal.cause == Cause::kBusy) return busy_response(refusal.message);
  return refusal.cause == Cause::kInvalid ? error_response(400, "invalid", refusal.message)
                                          : error_response(500, "set_up", refusal.message);
}

}  // namespace cordon::api
