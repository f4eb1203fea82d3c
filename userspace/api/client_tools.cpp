#include "userspace/api/client_tools.hpp"

#include "userspace/common/json_member.hpp"

namespace cordon::api {

broker::Cancel ClientTools::call(const broker::ToolCall& call, ToolSource::Done done) {
  return send("call_tool", call, Json::object(), [done = std::move(done)](const RpcResponse& response) {
    if (response.error) return done({false, response.error->what()});
    done({true, response.result.is_null() ? "null" : one_line(member_text(response.text, "result"))});
  });
}

broker::Cancel ClientTools::ask(const broker::ToolCall& call, const std::string& rule, Approver::Done done) {
  return send("approve", call, {{"rule", rule}}, [done = std::move(done)](const RpcResponse& response) {
    done(!response.error && response.result == true);
  });
}

broker::Cancel ClientTools::send(std::string_view method, const broker::ToolCall& call, Json params,
                                 std::function<void(RpcResponse)> done) {
  const auto peer = peer_.lock();
  if (!peer) {
    done({RpcError(RpcCode::kSetUpFailed, "the caller has gone")});
    return {};
  }
  params.update({{"action_id", action_id_},
                 {"request_id", request_id_},
                 {"seq", call.seq},
                 {"line", call.line},
                 {"name", call.tool}});
  // The arguments go in as text: parsing would round integers of more than 64 bits.
  std::string text = dump_json(params);
  text.insert(text.size() - 1, ",\"arguments\":" + call.arguments);
  return [weak = peer_, id = peer->call(method, text, std::move(done))] {
    const auto peer = weak.lock();
    if (!peer) return;
    peer->forget_call(id);
    peer->notify("cancel_call", dump_json({{"id", id}}));
  };
}

}  // namespace cordon::api
