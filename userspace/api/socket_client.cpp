#include "userspace/api/socket_client.hpp"

#include <utility>

#include <boost/asio/io_context.hpp>
#include <map>

#include "userspace/api/request_json.hpp"
#include "userspace/api/rpc_peer.hpp"
#include "userspace/api/unix_socket.hpp"
#include "userspace/common/json_member.hpp"
#include "userspace/common/text.hpp"

namespace cordon::api {
namespace {

using controller::Refusal;

// A result is as large as the controller's policy lets it be.
LineLimits client_limits() {
  return {.message_bytes = SIZE_MAX / 2, .patience = std::chrono::minutes(5), .unsent_bytes = SIZE_MAX};
}

Refusal to_refusal(const RpcError& error) {
  const Refusal::Cause other =
      error.code() == RpcCode::kSetUpFailed ? Refusal::Cause::kSetUp : Refusal::Cause::kInvalid;
  return {error.code() == RpcCode::kBusy ? Refusal::Cause::kBusy : other, error.what()};
}

Json parse_result(const RpcResponse& response) {
  return parse_json(response.result, "the result", kTrustedJson);
}

constexpr const char* kControllerGone = "the controller closed the connection";

}  // namespace

class SocketClient::State : public std::enable_shared_from_this<State> {
 public:
  State(IoContext& io, const std::string& path)
      : io_(io),
        peer_(
            io, connect_to_controller(path), client_limits(),
            {[this](RpcRequest request) { return [this, request = std::move(request)] { serve(request); }; },
             [this] { peer_.close(); }, [this] { lose(); }},
            kTrustedJson) {}

  ~State() { abandon_calls(); }

  std::shared_ptr<controller::RunningAction> start(controller::ActionRequest request,
                                                   controller::ActionEvents events) {
    const auto run = std::make_shared<Run>(weak_from_this());
    const std::string params = dump_json(request_params(request, events.output != nullptr));
    run->events = std::move(events);
    run->tools = std::move(request.tools);
    run->approver = std::move(request.approver);
    run->request_id = peer_.call(request.runtime->takes_code ? "run" : "exec", params,
                                 [this, run](RpcResponse response) { finish(*run, std::move(response)); });
    runs_.emplace(run->request_id, run);
    if (!request.session.empty() && (run->tools || run->approver))
      lasting_runs_.emplace(run->request_id, run);
    if (lost_) defer(io_, [self = shared_from_this()] { self->lose(); });
    return run;
  }

 private:
  struct Run final : controller::RunningAction {
    explicit Run(std::weak_ptr<State> client) : client(std::move(client)) {}

    std::string id() const override { return action_id; }

    void cancel() override {
      if (const auto state = client.lock())
        state->peer_.notify("cancel", ObjectText().add_text("id", request_id).finish());
    }

    void send_input(std::string bytes, std::function<void(bool)> sent) override {
      const auto state = client.lock();
      if (!state) return;
      state->peer_.call(
          "input", ObjectText().add_text("id", request_id).add("base64", base64_encode(bytes)).finish(),
          [sent = std::move(sent)](const RpcResponse& response) { sent(response.result == "true"); });
    }

    void resize(vmm::TerminalSize size) override {
      if (const auto state = client.lock())
        state->peer_.notify("resize",
                            dump_json({{"id", parse_json(request_id)}, {"tty", terminal_params(size)}}));
    }

    std::weak_ptr<State> client;
    std::string request_id;
    std::string action_id;
    controller::ActionEvents events;
    std::shared_ptr<broker::ToolSource> tools;
    std::shared_ptr<broker::Approver> approver;
  };

  void finish(Run& run, RpcResponse response) {
    if (!runs_.erase(run.request_id)) return;
    controller::ActionResult result;
    try {
      if (!response.error) parse_result(response).get_to(result);
    } catch (const std::exception& error) {
      response.error.emplace(RpcCode::kSetUpFailed,
                             std::string("the controller's result is malformed: ") + error.what());
    }
    const controller::ActionEvents events = std::exchange(run.events, {});
    if (response.error) return events.refused(to_refusal(*response.error));
    events.finished(std::move(result));
  }

  void lose() {
    const auto self = shared_from_this();
    lost_ = true;
    abandon_calls();
    while (!runs_.empty()) {
      const auto run = runs_.begin()->second;
      peer_.forget_call(run->request_id);
      finish(*run,
             {RpcError(RpcCode::kSetUpFailed, kControllerGone + std::string("; the action may have run"))});
    }
  }

  void serve(const RpcRequest& request) {
    const Json& params = request.params;
    if (request.method == "cancel_call") return abandon_call(dump_json(params.at("id")));
    const std::string request_id = dump_json(params.at("request_id"));
    Run& run = *(runs_.contains(request_id) ? runs_ : lasting_runs_).at(request_id);
    run.action_id = params.at("action_id");
    if (request.method == "output") {
      const auto stream =
          params.at("stream") == "stdout" ? controller::Stream::kOut : controller::Stream::kError;
      return run.events.output(stream, base64_decode(params.at("base64").get_ref<const std::string&>()));
    }

    const std::string& id = request.id;
    broker::ToolCall call{
        params.at("seq"), params.at("name"),
        std::string(parse_around(request.text, {"params", "arguments"}, "a call", kTrustedJson).member),
        params.at("line"), params.value("reason", "")};
    call.whole = params.value("whole", false);
    open_calls_[id];
    broker::Cancel cancel;
    if (request.method == "call_tool" && run.tools) {
      cancel = run.tools->call(call, [this, id](const broker::ToolReply& reply) {
        open_calls_.erase(id);
        if (reply.ok) return peer_.respond(id, one_line(reply.text));
        peer_.respond(id, RpcError(RpcCode::kSetUpFailed, reply.text));
      });
    } else if (request.method == "approve" && run.approver) {
      cancel = run.approver->ask(call, params.at("rule"), [this, id](bool approved) {
        open_calls_.erase(id);
        peer_.respond(id, approved ? "true" : "false");
      });
    } else {
      open_calls_.erase(id);
      throw RpcError(RpcCode::kUnknownMethod, "this client does not answer " + request.method);
    }
    if (const auto open = open_calls_.find(id); open != open_calls_.end()) open->second = std::move(cancel);
  }

  void abandon_calls() {
    while (!open_calls_.empty()) abandon_call(open_calls_.begin()->first);
  }

  void abandon_call(const std::string& id) {
    const auto call = open_calls_.extract(id);
    if (call && call.mapped()) call.mapped()();
  }

  IoContext& io_;
  std::map<std::string, std::shared_ptr<Run>> runs_;  // by request id
  // A session's background work may call tools after its action's result.
  std::map<std::string, std::shared_ptr<Run>> lasting_runs_;
  std::map<std::string, broker::Cancel> open_calls_;  // by the id of the controller's request
  bool lost_ = false;
  RpcPeer peer_;
};

SocketClient::SocketClient(IoContext& io, const std::string& path)
    : state_(std::make_shared<State>(io, path)) {}

SocketClient::~SocketClient() = default;

std::shared_ptr<controller::RunningAction> SocketClient::start(controller::ActionRequest request,
                                                               controller::ActionEvents events) {
  return state_->start(std::move(request), std::move(events));
}

Json call_controller(const std::string& path, std::string_view method, const Json& params) {
  boost::asio::io_context io(1);
  RpcResponse answer{RpcError(RpcCode::kSetUpFailed, kControllerGone)};
  const auto stop = [&] { io.stop(); };
  RpcPeer peer(io, connect_to_controller(path), client_limits(),
               {[](const RpcRequest&) { return RpcPeer::Step(); }, stop, stop}, kTrustedJson);
  peer.call(method, dump_json(params), [&](RpcResponse response) {
    answer = std::move(response);
    stop();
  });
  io.run();
  if (answer.error) throw Error(answer.error->what());
  return parse_result(answer);
}

}  // namespace cordon::api
