// A session's files, as the bodies of GET and PUT.
#include <re2/re2.h>

#include "userspace/api/file_transfer.hpp"
#include "userspace/api/http/endpoints.hpp"

namespace cordon::api {
namespace {

using controller::ActionRequest;
using controller::ActionResult;

ActionRequest request_in(const HttpCall& call) {
  ActionRequest request;
  request.session = call.session;
  request.traceparent = find_header(call.request.headers, "traceparent").value_or("");
  return request;
}

// Throws Error.
std::uint64_t offset_in(const HttpRequest& request) {
  const std::size_t query = request.target.find('?');
  std::uint64_t offset = 0;
  if (query != std::string::npos &&
      !RE2::FullMatch(request.target.substr(query), R"(\?offset=(\d+))", &offset))
    throw Error("the only query is offset=NUMBER");
  return offset;
}

HttpResponse failure_response(const TransferError& error) {
  if (error.number() == ENOENT) return error_response(404, "not_found", error.what());
  return error.number() == EACCES ? error_response(403, "forbidden", error.what())
                                  : error_response(400, "invalid", error.what());
}

// `finished` may throw TransferError. A failure after the reply has begun closes the connection.
void start_transfer(const HttpCall& call, ActionRequest request,
                    std::function<void(ActionResult&)> finished) {
  const auto reply = call.reply;
  const auto running = call.client->start(
      std::move(request),
      {.finished =
           [reply, finished = std::move(finished)](ActionResult result) {
             try {
               finished(result);
             } catch (const TransferError& error) {
               reply->send(failure_response(error));
             }
           },
       .refused = [reply](const controller::Refusal& refusal) { reply->send(refusal_response(refusal)); }});
  reply->on_disconnect([running] { running->cancel(); });
}

// Reads each part once the client has taken the last. `left` is unknown before the first.
void send_parts(const std::shared_ptr<const HttpCall>& call, std::uint64_t offset,
                std::optional<std::uint64_t> left) {
  start_transfer(
      *call, get_file_request(request_in(*call), call->file, offset), [=](ActionResult& result) mutable {
        FilePart part = take_part(result, call->file);
        if (!left) {
          left =
              std::max<std::uint64_t>(part.file_size - std::min(offset, part.file_size), part.content.size());
          call->reply->begin(
              200, {{"Content-Type", "application/octet-stream"}, {"Cache-Control", "no-store"}}, left);
        }
        const std::size_t count = std::min<std::uint64_t>(part.content.size(), *left);
        if (count == 0 && *left != 0) throw TransferError("the file shrank", 0);
        call->reply->write(std::move(part.content.erase(count)));
        if (count == *left) return call->reply->end();
        call->reply->when_written([=] { send_parts(call, offset + count, *left - count); });
      });
}

}  // namespace

void get_file(HttpCall& call) {
  const auto shared = std::make_shared<const HttpCall>(std::move(call));
  try {
    send_parts(shared, offset_in(shared->request), std::nullopt);
  } catch (const Error& error) {
    shared->reply->send(error_response(400, "invalid", error.what()));
  }
}

void put_file(HttpCall& call) {
  try {
    const std::uint64_t offset = offset_in(call.request);
    start_transfer(call, put_file_request(request_in(call), call.file, offset, std::move(call.request.body)),
                   [reply = call.reply, path = call.file](const ActionResult& result) {
                     check_put(result, path);
                     reply->send({204});
                   });
  } catch (const Error& error) {
    call.reply->send(error_response(400, "invalid", error.what()));
  }
}

}  // namespace cordon::api
