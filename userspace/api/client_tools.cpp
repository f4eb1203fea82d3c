#include "userspace/api/client_tools.hpp"

namespace cordon::api {

broker::Cancel ClientTools::call(const broker::ToolCall& call, ToolSource::Done done) {
  return send("call_tool", call, ObjectText().add_text("whole", call.whole ? "true" : ""),
              [done = std::move(done)](RpcResponse response) {
                if (response.error) return done({false, response.error->what()});
                done({true, std::move(response.result)});
              });
}

broker::Cancel ClientTools::ask(const broker::ToolCall& call, const std::string& rule, Approver::Done done) {
  return send("approve", call, ObjectText().add("rule", rule).add("reason", call.reason),
              [done = std::move(done)](const RpcResponse& response) {
                done(!response.error && response.result == "true");
              });
}

broker::Cancel ClientTools::send(std::string_view method, const broker::ToolCall& call, ObjectText params,
                                 std::function<void(RpcResponse)> done) {
  const auto peer = peer_.lock();
  if (!peer) {
    done({RpcError(RpcCode::kSetUpFailed, "the caller has gone")});
    return {};
  }
  // The arguments go in as text: parsing would round integers of more than 64 bits.
  params.add("action_id", action_id_).add_text("request_id", request_id_).add("seq", call.seq);
  params.add("line", call.line).add("name", call.tool).add_text("arguments", call.arguments);
  return [weak = peer_, id = peer->call(method, params.finish(), std::move(done))] {
    const auto peer = weak.lock();
    if (!peer) return;
    peer->forget_call(id);
    peer->notify("cancel_call", ObjectText().add_text("id", id).finish());
  };
}

}  // namespace cordon::api
