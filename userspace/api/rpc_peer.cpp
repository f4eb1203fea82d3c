#include "userspace/api/rpc_peer.hpp"

#include <utility>

namespace cordon::api {

RpcPeer::RpcPeer(IoContext& io, Fd socket, LineLimits limits, Handlers handlers, JsonLimits json)
    : unanswerable_(io),
      stream_(io, std::move(socket), {}, std::move(limits),
              {.line = [this, json, handler = std::move(handlers.request)](
                           std::string_view text) { return read(this, text, json, handler); },
               .refused = [this](std::string_view start,
                                 const RpcError& error) { reject(unreadable_message(start, error)); },
               .input_ended =
                   [this, then = std::move(handlers.input_ended)] {
                     input_ended_ = true;
                     if (fail_calls()) then();
                   },
               .closed = std::move(handlers.closed)}) {}

std::string RpcPeer::call(std::string_view method, std::string_view params,
                          std::function<void(RpcResponse)> done) {
  std::string id = "\"c" + std::to_string(++last_call_) + '"';
  calls_.emplace(id, std::move(done));
  if (input_ended_) unanswerable_.set({}, [this] { fail_calls(); });
  send(request_message(id, method, params));
  return id;
}

// This may run on the worker's thread once the peer has gone, so only the step uses `peer`.
RpcPeer::Step RpcPeer::read(RpcPeer* peer, std::string_view text, JsonLimits limits,
                            const std::function<Step(RpcRequest)>& handler) {
  auto message = read_message(text, limits);
  if (auto* response = std::get_if<RpcResponse>(&message))
    return [peer, response = std::move(*response)]() mutable { peer->take_response(std::move(response)); };
  if (auto* malformed = std::get_if<RpcMalformed>(&message))
    return [peer, malformed = std::move(*malformed)] { peer->reject(malformed); };

  auto& request = std::get<RpcRequest>(message);
  std::string id = request.id;
  Step step;
  try {
    step = handler(std::move(request));
  } catch (const std::exception&) {
    step = [error = std::current_exception()] { std::rethrow_exception(error); };
  }
  return [peer, id = std::move(id), step = std::move(step)] { peer->serve(id, step); };
}

void RpcPeer::serve(const std::string& id, const Step& step) {
  try {
    if (step) step();
  } catch (const RpcError& error) {
    if (!id.empty()) respond(id, error);
  } catch (const std::exception& error) {
    if (!id.empty()) respond(id, RpcError(RpcCode::kInvalidParams, error.what()));
  }
}

void RpcPeer::reject(const RpcMalformed& message) {
  if (message.may_be_response && calls_.contains(message.id))
    return take_response({.error = message.error, .id = message.id});
  if (!message.id.empty()) respond(message.id, message.error);
}

void RpcPeer::take_response(RpcResponse response) {
  if (response.id == kNoId && response.error)
    fail_calls(*response.error);  // the other side could not read a message, and cannot say which
  else if (auto call = calls_.extract(response.id))
    call.mapped()(std::move(response));
}

bool RpcPeer::fail_calls(const RpcError& error) {
  const std::weak_ptr alive = alive_;
  while (!alive.expired() && !calls_.empty()) calls_.extract(calls_.begin()).mapped()({error});
  return !alive.expired();
}

}  // namespace cordon::api
