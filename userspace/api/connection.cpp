#include "userspace/api/connection.hpp"

#include "userspace/api/client_tools.hpp"
#include "userspace/api/file_transfer.hpp"
#include "userspace/api/host_call_json.hpp"
#include "userspace/api/mcp/description.hpp"
#include "userspace/api/output_json.hpp"
#include "userspace/api/session_json.hpp"
#include "userspace/api/status.hpp"
#include "userspace/common/text.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::api {
namespace {

constexpr std::size_t kMostRequestBytesPerUser = 512 << 20;
constexpr std::size_t kMostJudgementsPerUser = 64;
constexpr std::size_t kMostQuestionsPerConnection = 128;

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

void append_put_answer(const std::string& path, std::string& out, controller::ActionResult& result) {
  check_put(result, path);
  out += dump_json({{"action_id", result.action_id}});
}

void append_get_answer(const std::string& path, std::string& out, controller::ActionResult& result) {
  const FilePart part = take_part(result, path);
  out += dump_json(
      {{"action_id", result.action_id}, {"size", part.file_size}, {"content", base64_encode(part.content)}});
}

Json describe_policy(const policy::Policy& policy) {
  return {{"version", CORDON_VERSION},
          {"policy_sha256", policy.sha256()},
          {"summary", policy.summary()},
          {"python", mcp::python_summary(policy)}};
}

LineLimits for_user(LineLimits limits, const std::shared_ptr<UserLoad>& load, Worker& worker) {
  limits.buffered = {load, &load->unfinished_bytes};
  limits.worker = &worker;
  return limits;
}

}  // namespace

SocketConnection::SocketConnection(IoContext& io, controller::Controller& controller, Fd socket,
                                   controller::Caller caller, std::shared_ptr<UserLoad> load,
                                   LineLimits limits, std::function<void()> closed)
    : controller_(controller),
      caller_(std::move(caller)),
      worker_(controller.worker_for({caller_})),
      load_(std::move(load)),
      peer_(io, std::move(socket), for_user(std::move(limits), load_, worker_),
            {[this](RpcRequest request) { return read(std::move(request)); }, [this] { close_when_idle(); },
             std::move(closed)}) {
  ++load_->connections;
}

SocketConnection::~SocketConnection() {
  --load_->connections;
  gone_.request_stop();
  for (const auto& [id, request] : in_flight_) {
    load_->request_bytes -= request.bytes;
    request.action->cancel();
  }
}

void SocketConnection::close_when_idle() {
  closing_ = true;
  if (in_flight_.empty() && questions_ == 0) peer_.close();
}

RpcPeer::Step SocketConnection::read(RpcRequest request) {
  const std::string_view method = request.method;
  const Json& params = request.params;
  if (method == "run" || method == "exec" || method == "put_file" || method == "get_file")
    return read_action(std::move(request));
  if (method == "judge") return read_host_call(std::move(request));
  if (method == "input") return read_input(request);
  if (method == "resize") return read_resize(request);
  if (method == "cancel") return read_cancel(request);
  if (method == "ps") return answer_with(request.id, [this] { return list(); });
  if (method == "status")
    return answer_with(request.id, [this] { return status_json(controller_.posture(), caller_); });
  if (method == "kill") {
    return answer_with(request.id, [this, action_id = required_text(params, "action_id")] {
      return Json{{"killed", controller_.kill(caller_, action_id)}};
    });
  }
  if (method == "list_sessions")
    return answer_with(request.id, [this] {
      return Json{{"sessions", sessions_json(controller_.sessions({caller_}))}};
    });
  if (method == "close_session") {
    return answer_with(request.id, [this, name = required_text(params, "session")] {
      return Json{{"closed", controller_.close_session({caller_}, name)}};
    });
  }
  if (method == "describe") {
    const std::string profile = params.contains("profile") ? required_text(params, "profile") : "";
    return answer_from_policy(request.id, profile, describe_policy);
  }
  if (method == "describe_tool") {
    const WireRequest wire = parse_tool_request(std::move(request.params));
    return answer_from_policy(request.id, wire.action.profile, std::bind_front(describe_tool, wire));
  }
  throw RpcError(RpcCode::kUnknownMethod, "unknown method \"" + shorten(method, 64) + "\"");
}

RpcPeer::Step SocketConnection::answer_with(const std::string& id, std::function<Json()> result) {
  return [this, id, result = std::move(result)] {
    const Json value = result();
    if (!id.empty()) peer_.respond(id, dump_json(value));
  };
}

RpcPeer::Step SocketConnection::answer_from_policy(const std::string& id, const std::string& profile,
                                                   std::function<Json(const policy::Policy&)> result) {
  return [this, id, profile, result = std::move(result)] {
    if (questions_ >= kMostQuestionsPerConnection)
      throw RpcError(RpcCode::kBusy, "busy: too many requests wait for the user database");
    ++questions_;
    controller_.find_policy({caller_}, profile, [weak = weak_from_this(), id, result](auto policy) {
      if (const auto self = weak.lock())
        self->settle_question(id, expect_from([&] { return result(*policy.value()); }));
    });
  };
}

void SocketConnection::settle_question(const std::string& id, Expected<Json> result) {
  --questions_;
  if (!id.empty()) {
    result ? peer_.respond(id, dump_json(result.value()))
           : peer_.respond(id, RpcError(RpcCode::kInvalidParams, result.error()));
  }
  if (closing_) close_when_idle();
}

RpcPeer::Step SocketConnection::read_action(RpcRequest request) {
  if (request.id.empty()) {
    const RpcError error(RpcCode::kInvalidRequest, request.method + " needs an \"id\"");
    return [this, error] { peer_.respond(kNoId, error); };
  }
  WireRequest wire;
  Encode encode = controller::append_json;
  if (request.method.ends_with("_file")) {
    const bool is_put = request.method == "put_file";
    wire.action = parse_transfer(std::move(request.params), is_put);
    encode = std::bind_front(is_put ? append_put_answer : append_get_answer, transfer_path(wire.action));
  } else {
    wire = parse_request(std::move(request.params), request.method == "exec");
  }
  return [this, id = std::move(request.id), bytes = request.text.size(), wire = std::move(wire),
          encode = std::move(encode)]() mutable { start(id, std::move(wire), bytes, std::move(encode)); };
}

RpcPeer::Step SocketConnection::read_host_call(RpcRequest request) {
  return [this, id = std::move(request.id), bytes = request.text.size(),
          call = parse_host_call(std::move(request.params))]() mutable { judge(id, std::move(call), bytes); };
}

RpcPeer::Step SocketConnection::read_input(const RpcRequest& request) {
  return [this, id = request.id, target = dump_json(request.params.value("id", Json())),
          bytes = base64_decode(required_text(request.params, "base64"))]() mutable {
    const auto sent = [weak = weak_from_this(), id](bool taken) {
      if (const auto self = weak.lock(); self && !id.empty())
        self->peer_.respond(id, taken ? "true" : "false");
    };
    const auto found = in_flight_.find(target);
    if (found == in_flight_.end()) return sent(false);
    found->second.action->send_input(std::move(bytes), sent);
  };
}

RpcPeer::Step SocketConnection::read_resize(const RpcRequest& request) {
  return answer_with(request.id, [this, target = dump_json(request.params.value("id", Json())),
                                  size = parse_terminal_size(request.params.value("tty", Json()))] {
    const auto found = in_flight_.find(target);
    if (found != in_flight_.end()) found->second.action->resize(size);
    return Json(found != in_flight_.end());
  });
}

RpcPeer::Step SocketConnection::read_cancel(const RpcRequest& request) {
  const Json& params = request.params;
  const std::string name = params.size() == 1 ? params.begin().key() : "";
  if (name != "id" && name != "action_id" && name != "tool_call_id")
    throw Error(R"(cancel takes exactly one of "id", "action_id" and "tool_call_id")");
  const std::string label = name == "id" ? dump_json(params[name]) : required_text(params, name);
  return answer_with(request.id, [this, name, label] { return Json{{"cancelled", cancel(name, label)}}; });
}

void SocketConnection::require_room() const {
  if (load_->request_bytes > kMostRequestBytesPerUser || worker_.is_swamped())
    throw RpcError(RpcCode::kBusy, "busy: too many large requests are in flight");
}

void SocketConnection::judge(const std::string& id, controller::HostCall call, std::size_t bytes) {
  if (controller_.load().draining) throw RpcError(RpcCode::kBusy, "busy: the controller is shutting down");
  if (load_->judgements >= kMostJudgementsPerUser)
    throw RpcError(RpcCode::kBusy, "busy: too many calls are being judged; try again shortly");
  require_room();
  ++questions_;
  ++load_->judgements;
  load_->request_bytes += bytes;
  call.abandoned = gone_.get_token();
  controller_.judge({caller_}, std::move(call),
                    [weak = weak_from_this(), load = load_, id, bytes](auto verdict) {
                      --load->judgements;
                      load->request_bytes -= bytes;
                      if (const auto self = weak.lock())
                        self->settle_question(id, expect_from([&] { return verdict_json(verdict.value()); }));
                    });
}

void SocketConnection::start(const std::string& id, WireRequest wire, std::size_t bytes, Encode encode) {
  if (in_flight_.contains(id))
    throw RpcError(RpcCode::kInvalidRequest, "a request with this id is still in flight");
  require_room();

  std::shared_ptr<ClientTools> tools;
  if (!wire.tools.empty() || wire.has_approver) {
    tools = std::make_shared<ClientTools>(std::shared_ptr<RpcPeer>(shared_from_this(), &peer_), id,
                                          std::move(wire.tools));
    wire.action.tools = tools;
    if (wire.has_approver) wire.action.approver = tools;
  }
  InFlight entry{.tool_call_id = wire.action.tool_call_id, .bytes = bytes, .encode = std::move(encode)};
  if (wire.narrate) {
    entry.narrator = std::make_shared<Narrator>(wire.action);
    entry.encode = std::bind_front(&Narrator::append_json, entry.narrator);
  }
  entry.action = controller_.start({caller_}, std::move(wire.action), events_for(id, wire.stream));
  if (tools) tools->set_action_id(entry.action->id());
  load_->request_bytes += entry.bytes;
  in_flight_.emplace(id, std::move(entry));
}

controller::ActionEvents SocketConnection::events_for(const std::string& id, bool stream) {
  controller::ActionEvents events;
  events.finished = [weak = weak_from_this(), id](controller::ActionResult result) {
    if (const auto self = weak.lock()) self->send_result(id, std::move(result));
  };
  events.refused = [weak = weak_from_this(), id](const controller::Refusal& refusal) {
    if (const auto self = weak.lock())
      self->settle(id, error_message(id, {code_for(refusal.cause), refusal.message}));
  };
  if (!stream) return events;
  const auto json = std::make_shared<OutputJson>();
  events.labelled = [json](const std::vector<HeldLabel>& labels) { json->note_labels(labels); };
  events.output = [weak = weak_from_this(), id, json](controller::Stream which, std::string_view bytes) {
    const auto self = weak.lock();
    if (!self) return;
    const InFlight& request = self->in_flight_.at(id);
    if (request.narrator) request.narrator->hear(which, bytes);
    ObjectText params;
    params.add_text("request_id", id).add("action_id", request.action->id());
    self->peer_.notify("output", json->piece(std::move(params), which, bytes));
  };
  return events;
}

void SocketConnection::send_result(const std::string& id, controller::ActionResult result) {
  const InFlight& request = in_flight_.at(id);
  const std::size_t bytes = content_bytes(result) + (request.narrator ? request.narrator->heard_bytes() : 0);
  worker_.process(
      bytes,
      [id, encode = request.encode, result = std::move(result)]() mutable {
        ObjectText message = begin_message(id);
        try {
          encode(message.begin("result"), result);
        } catch (const TransferError& error) {
          return error_message(id, {RpcCode::kInvalidParams, error.what()});
        }
        return message.finish();
      },
      [weak = weak_from_this(), id](auto&& message) {
        if (const auto self = weak.lock()) self->settle(id, message());
      });
}

void SocketConnection::settle(const std::string& id, std::string message) {
  peer_.send(std::move(message));
  load_->request_bytes -= in_flight_.extract(id).mapped().bytes;
  if (closing_) close_when_idle();
}

bool SocketConnection::cancel(const std::string& label_name, const std::string& label) {
  bool cancelled = false;
  for (const auto& [id, request] : in_flight_) {
    const std::string own = label_name == "action_id" ? request.action->id() : request.tool_call_id;
    if (label != (label_name == "id" ? id : own)) continue;
    request.action->cancel();
    cancelled = true;
  }
  // An action's id is unique, so it can be cancelled from another connection too.
  return cancelled || (label_name == "action_id" && controller_.kill(caller_, label));
}

Json SocketConnection::list() const {
  Json actions = Json::array();
  for (const controller::ActionSummary& action : controller_.list(caller_)) {
    actions.push_back({{"action_id", action.context.action_id},
                       {"tool_call_id", action.context.tool_call_id},
                       {"uid", action.context.uid},
                       {"state", action.started ? "running" : "queued"},
                       {"age_s", action.age_seconds},
                       {"pid", action.pid},
                       {"language", action.runtime->name},
                       {"profile", action.context.profile},
                       {"session", action.session},
                       {"agent", action.context.agent}});
  }
  return {{"actions", std::move(actions)},
          {"sessions", sessions_json(controller_.list_sessions(caller_))},
          {"ready_cells", controller_.load().ready_cells}};
}

}  // namespace cordon::api
