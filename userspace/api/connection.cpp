#include "userspace/api/connection.hpp"

#include "userspace/api/client_tools.hpp"
#include "userspace/api/request_json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::api {
namespace {

constexpr std::size_t kMostRequestBytesPerUser = 512 << 20;

RpcCode code_for(controller::Refusal::Cause cause) {
  using Cause = controller::Refusal::Cause;
  if (cause == Cause::kBusy) return RpcCode::kBusy;
  return cause == Cause::kInvalid ? RpcCode::kInvalidParams : RpcCode::kSetUpFailed;
}

const std::string& required_text(const Json& params, const std::string& name) {
  const auto found = params.find(name);
  if (found == params.end() || !found->is_string())
    throw Error("the parameter \"" + name + "\" must be a string");
  return found->get_ref<const std::string&>();
}

RpcLimits counted_in(RpcLimits limits, const std::shared_ptr<UserLoad>& load) {
  limits.buffered = {load, &load->unfinished_bytes};
  return limits;
}

}  // namespace

Connection::Connection(controller::IoContext& io, controller::Controller& controller, Fd socket,
                       controller::Caller caller, std::shared_ptr<UserLoad> load, RpcLimits limits,
                       std::function<void()> closed)
    : controller_(controller),
      caller_(std::move(caller)),
      load_(std::move(load)),
      peer_(io, std::move(socket), counted_in(std::move(limits), load_),
            {[this](RpcRequest request) { serve(std::move(request)); }, [this] { close_when_idle(); },
             std::move(closed)}) {
  ++load_->connections;
}

Connection::~Connection() {
  --load_->connections;
  for (const auto& [id, request] : in_flight_) {
    load_->request_bytes -= request.bytes;
    request.action->cancel();
  }
}

void Connection::close_when_idle() {
  closing_ = true;
  if (in_flight_.empty()) peer_.close();
}

void Connection::serve(RpcRequest request) {
  const std::string& method = request.method;
  if (method == "run" || method == "exec") return start(std::move(request));
  if (method == "input") return feed(request);
  Json result;
  if (method == "cancel") {
    result = cancel(request.params);
  } else if (method == "ps") {
    result = list();
  } else if (method == "kill") {
    result = {{"killed", controller_.kill(caller_, required_text(request.params, "action_id"))}};
  } else if (method == "describe") {
    result = describe(request.params);
  } else {
    throw RpcError(RpcCode::kUnknownMethod, "unknown method \"" + shorten(method, 64) + "\"");
  }
  if (request.id) peer_.respond(*request.id, dump_json(result));
}

void Connection::start(RpcRequest request) {
  if (!request.id)
    return peer_.respond(nullptr, RpcError(RpcCode::kInvalidRequest, request.method + " needs an \"id\""));
  const Json& id = *request.id;
  std::string key = dump_json(id);
  if (in_flight_.contains(key))
    throw RpcError(RpcCode::kInvalidRequest, "a request with this id is still in flight");
  if (load_->request_bytes > kMostRequestBytesPerUser)
    throw RpcError(RpcCode::kBusy, "busy: too many large requests are in flight");

  WireRequest wire = parse_request(std::move(request.params), request.method == "exec");
  std::shared_ptr<ClientTools> tools;
  if (!wire.tools.empty() || wire.has_approver) {
    tools = std::make_shared<ClientTools>(std::shared_ptr<RpcPeer>(shared_from_this(), &peer_), id,
                                          std::move(wire.tools));
    wire.action.tools = tools;
    if (wire.has_approver) wire.action.approver = tools;
  }
  InFlight entry{.tool_call_id = wire.action.tool_call_id, .bytes = request.text.size()};
  entry.action = controller_.start({caller_}, std::move(wire.action), events_for(id, wire.stream));
  if (tools) tools->set_action_id(entry.action->id());
  load_->request_bytes += entry.bytes;
  in_flight_.emplace(std::move(key), std::move(entry));
}

controller::ActionEvents Connection::events_for(const Json& id, bool stream) {
  controller::ActionEvents events;
  events.finished = [weak = weak_from_this(), id](const controller::Result& result) {
    const auto self = weak.lock();
    if (!self) return;
    self->peer_.respond(id, dump_json(result));
    self->settle(id);
  };
  events.refused = [weak = weak_from_this(), id](const controller::Refusal& refusal) {
    const auto self = weak.lock();
    if (!self) return;
    self->peer_.respond(id, RpcError(code_for(refusal.cause), refusal.message));
    self->settle(id);
  };
  if (!stream) return events;
  events.output = [weak = weak_from_this(), id](controller::Stream which, std::string_view bytes) {
    const auto self = weak.lock();
    if (!self) return;
    self->peer_.notify("output",
                       dump_json({{"request_id", id},
                                  {"action_id", self->in_flight_.at(dump_json(id)).action->id()},
                                  {"stream", which == controller::Stream::kOut ? "stdout" : "stderr"},
                                  {"base64", base64_encode(bytes)}}));
  };
  return events;
}

void Connection::settle(const Json& id) {
  load_->request_bytes -= in_flight_.extract(dump_json(id)).mapped().bytes;
  if (closing_) close_when_idle();
}

void Connection::feed(const RpcRequest& request) {
  std::string bytes = base64_decode(required_text(request.params, "base64"));
  const auto sent = [weak = weak_from_this(), id = request.id](bool taken) {
    if (const auto self = weak.lock(); self && id) self->peer_.respond(*id, taken ? "true" : "false");
  };
  const auto found = in_flight_.find(dump_json(request.params.value("id", Json())));
  if (found == in_flight_.end()) return sent(false);
  found->second.action->send_input(std::move(bytes), sent);
}

Json Connection::cancel(const Json& params) {
  const std::string name = params.size() == 1 ? params.begin().key() : "";
  if (name != "id" && name != "action_id" && name != "tool_call_id")
    throw Error(R"(cancel takes exactly one of "id", "action_id" and "tool_call_id")");
  const std::string wanted = name == "id" ? dump_json(params[name]) : required_text(params, name);
  bool cancelled = false;
  for (const auto& [id, request] : in_flight_) {
    const std::string label = name == "action_id" ? request.action->id() : request.tool_call_id;
    if (wanted != (name == "id" ? id : label)) continue;
    request.action->cancel();
    cancelled = true;
  }
  // An action's id is unique, so it can be cancelled from another connection too.
  if (!cancelled && name == "action_id") cancelled = controller_.kill(caller_, wanted);
  return {{"cancelled", cancelled}};
}

Json Connection::list() const {
  Json actions = Json::array();
  for (const controller::ActionSummary& action : controller_.list(caller_)) {
    actions.push_back({{"action_id", action.context.action_id},
                       {"tool_call_id", action.context.tool_call_id},
                       {"uid", action.context.uid},
                       {"state", action.started ? "running" : "queued"},
                       {"age_s", action.age_seconds},
                       {"pid", action.pid},
                       {"language", action.is_program ? "program" : "python"},
                       {"profile", action.context.profile},
                       {"agent", action.context.agent}});
  }
  return {{"actions", std::move(actions)}, {"ready_cells", controller_.load().ready_cells}};
}

Json Connection::describe(const Json& params) const {
  const auto policy =
      controller_.policy_for({caller_}, params.contains("profile") ? required_text(params, "profile") : "");
  return {{"version", CORDON_VERSION}, {"policy_sha256", policy->sha256()}, {"summary", policy->summary()}};
}

}  // namespace cordon::api
