#include "base/error.hpp"
#include "userspace/api/http/endpoints.hpp"
#include "userspace/api/request_json.hpp"
#include "userspace/common/json.hpp"

namespace cordon::api {
namespace {

controller::ActionRequest read_action(const HttpRequest& request, const std::string& session) {
  Json params = parse_json(request.body, "the request");
  if (!params.is_object()) throw Error("the request must be a JSON object");
  const bool is_program = !params.contains("code") && params.contains("argv");
  WireRequest wire = parse_request(std::move(params), is_program);
  if (!wire.tools.empty() || wire.has_approver || wire.stream || wire.action.stdin_open)
    throw Error(R"("tools", "approver", "stream" and "stdin_open" need the socket API, which can call back)");
  if (wire.action.traceparent.empty())
    wire.action.traceparent = find_header(request.headers, "traceparent").value_or("");
  if (wire.action.session.empty()) wire.action.session = session;
  if (!session.empty() && wire.action.session != session)
    throw Error("the URL and the body name two sessions");
  return std::move(wire.action);
}

void send_result(const RemoteClient& client, controller::ActionResult result,
                 const std::shared_ptr<HttpReply>& reply) {
  const std::size_t bytes = content_bytes(result);
  auto write = [result = std::move(result)] {
    std::string text;
    append_json(text, result);
    return json_text_response(200, std::move(text));
  };
  client.worker().process(bytes, std::move(write), [reply](auto&& response) { reply->send(response()); });
}

void start_action(const std::shared_ptr<RemoteClient>& client, controller::ActionRequest action,
                  const std::shared_ptr<HttpReply>& reply) {
  if (!action.profile.empty() && action.profile != client->profile())
    return reply->send(
        error_response(403, "forbidden", "these credentials are for the profile " + client->profile()));
  const auto running = client->start(
      std::move(action),
      {.finished = [client, reply](
                       controller::ActionResult result) { send_result(*client, std::move(result), reply); },
       .refused = [reply](const controller::Refusal& refusal) { reply->send(refusal_response(refusal)); }});
  reply->on_disconnect([running] { running->cancel(); });
}

}  // namespace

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

void post_action(HttpCall& call) {
  const std::size_t bytes = call.request.body.size();
  call.client->worker().process(
      bytes,
      [request = std::move(call.request), session = call.session] { return read_action(request, session); },
      [client = call.client, reply = call.reply](auto&& read) {
        controller::ActionRequest action;
        try {
          action = read();
        } catch (const std::exception& error) {
          return reply->send(error_response(400, "invalid", error.what()));
        }
        start_action(client, std::move(action), reply);
      });
}

}  // namespace cordon::api
