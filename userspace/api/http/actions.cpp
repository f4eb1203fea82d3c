#include <functional>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "userspace/api/http/endpoints.hpp"
#include "userspace/api/model_text.hpp"
#include "userspace/api/output_json.hpp"
#include "userspace/common/json_member.hpp"
#include "userspace/common/text.hpp"

namespace cordon::api {
namespace {

Json read_object(const HttpRequest& request) {
  Json params = parse_json(request.body, "the request");
  if (!params.is_object()) throw Error("the request must be a JSON object");
  return params;
}

WireRequest read_action(const HttpRequest& request, const std::string& session) {
  Json params = read_object(request);
  const bool is_program = !params.contains("code") && params.contains("argv");
  WireRequest wire = parse_request(std::move(params), is_program);
  if (wire.action.traceparent.empty())
    wire.action.traceparent = find_header(request.headers, "traceparent").value_or("");
  if (wire.action.session.empty()) wire.action.session = session;
  if (!session.empty() && wire.action.session != session)
    throw Error("the URL and the body name two sessions");
  return wire;
}

// A streamed answer is a line for each piece of output, and last one for the result. It begins
// with its first line, so that a refusal still has its status.
class ActionReply : public std::enable_shared_from_this<ActionReply> {
 public:
  ActionReply(std::shared_ptr<HttpReply> reply, const WireRequest& wire)
      : reply_(std::move(reply)), is_streamed_(wire.stream) {
    if (wire.narrate) narrator_.emplace(wire.action);
  }

  void note_labels(const std::vector<HeldLabel>& labels) { output_.note_labels(labels); }

  void send_output(controller::Stream stream, std::string_view bytes) {
    if (narrator_) narrator_->hear(stream, bytes);
    send_line("output", output_.piece({}, stream, bytes));
  }

  void send_result(Worker& worker, controller::ActionResult result) {
    const std::size_t bytes = content_bytes(result) + (narrator_ ? narrator_->heard_bytes() : 0);
    worker.process(
        bytes,
        [narrator = std::move(narrator_), result = std::move(result)]() mutable {
          std::string text;
          narrator ? narrator->append_json(text, result) : controller::append_json(text, result);
          return text;
        },
        [self = shared_from_this()](auto&& text) {
          if (!self->is_streamed_) return self->reply_->send(json_text_response(200, text()));
          self->send_line("result", text());
          self->reply_->end();
        });
  }

  void send_refusal(const controller::Refusal& refusal) {
    HttpResponse response = refusal_response(refusal);
    if (!has_begun_) return reply_->send(std::move(response));
    reply_->write(std::move(response.body));
    reply_->end();
  }

 private:
  void send_line(std::string_view key, std::string_view json) {
    // The last header stops nginx from holding lines back.
    if (!std::exchange(has_begun_, true))
      reply_->begin(200, {{"Content-Type", "application/x-ndjson"},
                          {"Cache-Control", "no-store"},
                          {"X-Accel-Buffering", "no"}});
    reply_->write(ObjectText().add_text(key, json).finish() + '\n');
  }

  std::shared_ptr<HttpReply> reply_;
  std::optional<Narrator> narrator_;
  OutputJson output_;
  bool is_streamed_;
  bool has_begun_ = false;
};

void start_action(const std::shared_ptr<RemoteClient>& client, WireRequest wire,
                  const std::shared_ptr<HttpReply>& reply) {
  const auto answer = std::make_shared<ActionReply>(reply, wire);
  controller::ActionEvents events{.finished =
                                      [client, answer](controller::ActionResult result) {
                                        answer->send_result(client->worker(), std::move(result));
                                      },
                                  .refused = std::bind_front(&ActionReply::send_refusal, answer)};
  if (wire.stream) {
    events.output = std::bind_front(&ActionReply::send_output, answer);
    events.labelled = std::bind_front(&ActionReply::note_labels, answer);
  }
  const auto running = client->start(std::move(wire.action), std::move(events));
  reply->on_disconnect([running] { running->cancel(); });
}

// `read` turns the HTTP request into a WireRequest, perhaps on the worker's thread. `serve` gets one that a
// remote client may make.
template <typename Read, typename Serve>
void read_then(HttpCall& call, Read read, Serve serve) {
  const std::size_t bytes = call.request.body.size();
  call.client->worker().process(
      bytes, [read, request = std::move(call.request)] { return read(request); },
      [serve, client = call.client, reply = call.reply](auto&& outcome) {
        WireRequest wire;
        try {
          wire = outcome();
          if (!wire.tools.empty() || wire.has_approver || wire.action.stdin_open)
            throw Error(R"("tools", "approver" and "stdin_open" need the socket API, which can call back)");
        } catch (const std::exception& error) {
          return reply->send(error_response(400, "invalid", error.what()));
        }
        if (!wire.action.profile.empty() && wire.action.profile != client->profile())
          return reply->send(
              error_response(403, "forbidden", "these credentials are for the profile " + client->profile()));
        serve(client, std::move(wire), reply);
      });
}

}  // namespace

void post_action(HttpCall& call) {
  read_then(
      call, [session = call.session](const HttpRequest& request) { return read_action(request, session); },
      start_action);
}

void post_tool(HttpCall& call) {
  read_then(
      call, [](const HttpRequest& request) { return parse_tool_request(read_object(request)); },
      [](const auto& client, const WireRequest& wire, const auto& reply) {
        client->find_policy([wire, reply](auto policy) {
          auto tool = expect_from([&] { return describe_tool(wire, *policy.value()); });
          reply->send(tool ? json_response(200, tool.value()) : error_response(500, "set_up", tool.error()));
        });
      });
}

}  // namespace cordon::api
