#include "userspace/api/client_tools.hpp"

#include <fmt/format.h>

namespace cordon::api {

broker::Cancel ClientTools::call(const broker::ToolCall& call, ToolSource::Done done) {
  return send("call_tool", call, "", [done = std::move(done)](RpcResponse response) {
    if (response.error) return done({false, response.error->what()});
    done({true, std::move(response.result)});
  });
}

broker::Cancel ClientTools::ask(const broker::ToolCall& call, const std::string& rule, Approver::Done done) {
  return send("approve", call, ",\"rule\":" + dump_json(rule),
              [done = std::move(done)](const RpcResponse& response) {
                done(!response.error && response.result == "true");
              });
}

broker::Cancel ClientTools::send(std::string_view method, const broker::ToolCall& call,
                                 std::string_view more_params, std::function<void(RpcResponse)> done) {
  const auto peer = peer_.lock();
  if (!peer) {
    done({RpcError(RpcCode::kSetUpFailed, "the caller has gone")});
    return {};
  }
  // The arguments go in as text: parsing would round integers of more than 64 bits.
  const std::string params = fmt::format(
      R"({{"action_id":"{}","request_id":{},"seq":{},"line":{},"name":{}{},"arguments":{}}})", action_id_,
      request_id_, call.seq, call.line, dump_json(call.tool), more_params, call.arguments);
  return [weak = peer_, id = peer->call(method, params, std::move(done))] {
    const auto peer = weak.lock();
    if (!peer) return;
    peer->forget_call(id);
    peer->notify("cancel_call", "{\"id\":" + id + '}');
  };
}

}  // namespace cordon::api
