#include "userspace/api/mcp/server.hpp"

#include <re2/re2.h>

#include "userspace/api/mcp/description.hpp"
#include "userspace/api/mcp/execution.hpp"
#include "userspace/api/mcp/protocol.hpp"
#include "userspace/api/mcp/tool_result.hpp"
#include "userspace/api/mcp/toolbox.hpp"
#include "userspace/common/sha256.hpp"
#include "userspace/common/text.hpp"

namespace cordon::mcp {
namespace {

constexpr std::size_t kMaxExecutions = 256;
constexpr std::size_t kMaxClaimBytes = 256;
constexpr int kListLifetimeMs = 60'000;

constexpr auto kResourceNotFound = static_cast<RpcCode>(-32002);  // of the legacy revisions
constexpr std::string_view kFirstVersionWithLinks = "2025-06-18";

Json server_capabilities(bool announces_changes) {
  return {{"tools", {{"listChanged", announces_changes}}}, {"resources", Json::object()}};
}

Json supported_versions() {
  Json versions = kLegacyVersions;
  versions.insert(versions.begin(), kModernVersion);
  return versions;
}

// An empty `elicitation` object means forms.
bool takes_forms(const Json& capabilities) {
  const Json& elicitation = member(capabilities, "elicitation");
  return elicitation.is_object() && (elicitation.empty() || elicitation.contains("form"));
}

void take_claim(std::string& field, const Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (text_member(object, key).empty()) continue;
    field = shorten(text_member(object, key), kMaxClaimBytes);
    return;
  }
}

// Claude Code and Codex. Over legacy HTTP a request does not name its client, but has their keys.
bool drops_images(const Json& meta, const Json& client) {
  const std::string& name = text_member(client, "name");
  return name == "claude-code" || name == "codex-mcp-client" || meta.contains("claudecode/toolUseId") ||
         meta.contains("x-codex-turn-metadata");
}

// MCP has no id for a tool call, so each host has a key of its own.
void take_identity(controller::ActionRequest& action, const Json& id, const Json& meta, const Json& client) {
  take_claim(action.tool_call_id, meta,
             {"tool_call_id", "toolCallId", "claudecode/toolUseId", "callId", "vscode.requestId"});
  if (action.tool_call_id.empty())
    action.tool_call_id =
        shorten("mcp-request:" + (id.is_string() ? id.get<std::string>() : dump_json(id)), kMaxClaimBytes);
  take_claim(action.conversation_id, meta,
             {"conversation_id", "threadId", "sessionId", "vscode.conversationId"});
  take_claim(action.agent, client, {"name"});
  static const RE2 w3c_traceparent("[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}");
  if (RE2::FullMatch(text_member(meta, "traceparent"), w3c_traceparent))
    action.traceparent = meta["traceparent"];
}

}  // namespace

class Server::State : public std::enable_shared_from_this<State> {
 public:
  State(boost::asio::io_context& io, ServerOptions options)
      : io_(io), options_(std::move(options)), initialized_(options_.shared) {}

  void close() {
    if (!listed_.is_null()) options_.toolbox->on_listing({});
    listings_.clear();
    while (!executions_.empty()) executions_.back()->cancel(false);
  }

  broker::Cancel receive(const Json& message, Send send) {
    const Json& id = member(message, "id");
    const bool has_id = id.is_string() || id.is_number_integer();
    const bool is_call = member(message, "method").is_string();
    if (!is_call && (message.contains("result") || message.contains("error"))) {
      hear_answer(text_member(message, "id"), member(message, "result"));
    } else if (member(message, "jsonrpc") != "2.0" || !is_call || has_id != message.contains("id")) {
      OpenRequest{has_id ? id : Json(), std::move(send)}.fail(RpcCode::kInvalidRequest,
                                                              "expected one JSON-RPC 2.0 request");
    } else if (has_id) {
      const auto request = std::make_shared<OpenRequest>(OpenRequest{id, std::move(send)});
      serve(request, text_member(message, "method"), member(message, "params"));
      return [weak = weak_from_this(), open = std::weak_ptr(request)] {
        const auto self = weak.lock();
        const auto request = open.lock();
        if (self && request) self->cancel([&](const OpenRequest& each) { return &each == request.get(); });
      };
    } else if (message["method"] == "notifications/cancelled" && !options_.shared) {
      cancel(
          [&](const OpenRequest& each) { return each.id == member(member(message, "params"), "requestId"); });
    }
    return [] {};
  }

 private:
  using Request = std::shared_ptr<OpenRequest>;

  void serve(const Request& request, const std::string& method, const Json& params) {
    if (method == "initialize") return initialize(*request, params);
    const Json& meta = member(params, "_meta");
    request->modern = meta.contains(kVersionKey) || method == "server/discover";
    if (method == "ping" && !request->modern) return request->succeed(Json::object());
    if (!admit(*request, meta)) return;
    if (method == "server/discover")
      return request->succeed(cacheable(*request, {{"supportedVersions", supported_versions()},
                                                   {"capabilities", server_capabilities(false)},
                                                   {"instructions", instructions(options_)}}));
    if (method == "tools/list") return list(request, params);
    if (method == "tools/call") return call(request, params);
    if (method == "resources/read") return read(*request, text_member(params, "uri"));
    // Only results name their files, so that one conversation does not come upon another's.
    if (method == "resources/list")
      return request->succeed(cacheable(*request, {{"resources", Json::array()}}));
    if (method == "resources/templates/list")
      return request->succeed(cacheable(*request, {{"resourceTemplates", Json::array()}}));
    request->fail(RpcCode::kUnknownMethod, "there is no method " + shorten(method, kMaxClaimBytes));
  }

  void initialize(const OpenRequest& request, const Json& params) {
    if (!member(params, "protocolVersion").is_string())
      return request.fail(RpcCode::kInvalidParams, "initialize needs protocolVersion");
    const std::string& wanted = text_member(params, "protocolVersion");
    if (!options_.shared) {
      initialized_ = true;
      options_.legacy_version = wanted;
      legacy_takes_forms_ = takes_forms(member(params, "capabilities"));
      legacy_client_ = {{"name", text_member(member(params, "clientInfo"), "name")}};
    }
    request.succeed({{"protocolVersion", is_legacy_version(wanted) ? wanted : kLegacyVersions.front()},
                     {"capabilities", server_capabilities(options_.toolbox && options_.notify)},
                     {"serverInfo", implementation()},
                     {"instructions", instructions(options_)}});
  }

  void read(const OpenRequest& request, const std::string& uri) const {
    if (const FileShelf::File* file = options_.shelf->find(uri))
      return request.succeed(cacheable(request, {{"contents", Json::array({file->contents()})}}));
    request.fail(request.modern ? RpcCode::kInvalidParams : kResourceNotFound,
                 "no such file is kept; only those of recent results are");
  }

  // Answers the request itself if it is of neither era.
  bool admit(OpenRequest& request, const Json& meta) const {
    const Json& version = member(meta, kVersionKey);
    const Json& capabilities = member(meta, kCapabilitiesKey);
    if (request.modern ? !version.is_string() || !capabilities.is_object() : !initialized_) {
      request.fail(RpcCode::kInvalidParams, std::string("send initialize first, or give _meta both ") +
                                                kVersionKey + " and " + kCapabilitiesKey);
      return false;
    }
    if (request.modern && version != kModernVersion) {
      request.fail(RpcCode::kUnsupportedVersion, "unsupported protocol version",
                   dump_json({{"supported", supported_versions()}, {"requested", version}}));
      return false;
    }
    request.host.drops_images = drops_images(meta, client_of(request, meta));
    request.host.takes_links = request.modern || !is_legacy_version(options_.legacy_version) ||
                               options_.legacy_version >= kFirstVersionWithLinks;
    request.can_elicit = request.modern ? takes_forms(capabilities) : legacy_takes_forms_;
    if (const Json& token = member(meta, "progressToken"); token.is_string() || token.is_number_integer())
      request.progress_token = token;
    return true;
  }

  const Json& client_of(const OpenRequest& request, const Json& meta) const {
    return request.modern ? member(meta, kClientInfoKey) : legacy_client_;
  }

  static Json cacheable(const OpenRequest& request, Json result) {
    if (request.modern) result.update({{"ttlMs", kListLifetimeMs}, {"cacheScope", "private"}});
    return result;
  }

  void when_tools_are_known(std::string_view code, std::function<void(State&)> step) {
    if (!options_.toolbox) return step(*this);
    options_.toolbox->when_ready_for(code, [weak = weak_from_this(), step = std::move(step)] {
      if (const auto self = weak.lock()) step(*self);
    });
  }

  void list(const Request& request, const Json& params) {
    if (!member(params, "cursor").is_null())
      return request->fail(RpcCode::kInvalidParams, "the list has only one page");
    listings_.push_back(request);
    when_tools_are_known("", [request](State& self) {
      if (std::erase(self.listings_, request) == 0) return;
      const Json tool = describe_execute_code(self.options_);
      if (!request->modern) self.announce_changes_to(tool);
      request->succeed(cacheable(*request, {{"tools", Json::array({tool})}}));
    });
  }

  // A slow server's tools come after the list has gone out.
  void announce_changes_to(const Json& tool) {
    if (!options_.toolbox || !options_.notify) return;
    listed_ = tool;
    options_.toolbox->on_listing([this] {
      const Json current = describe_execute_code(options_);
      if (std::exchange(listed_, current) != current)
        options_.notify(api::request_message("", "notifications/tools/list_changed", "{}"));
    });
  }

  void call(const Request& request, const Json& params) {
    if (text_member(params, "name") != kExecuteCode)
      return request->fail(RpcCode::kInvalidParams,
                           "the only tool is execute_code; its code reaches the others by call_tool");
    const Json& arguments = member(params, "arguments");
    if (!member(arguments, "code").is_string() || arguments.size() != 1)
      return request->succeed(tool_failure("execute_code takes exactly one argument, the string `code`."));
    const std::string& code = text_member(arguments, "code");
    if (params.contains("requestState") || params.contains("inputResponses"))
      return resume(request, params, sha256_hex(code));
    if (executions_.size() >= kMaxExecutions)
      return request->succeed(tool_failure("The code did not run: too many runs are in progress."));

    controller::ActionRequest action = options_.base;
    action.code = code;
    action.notebook = action.notebook.value_or(true);
    action.tools = options_.toolbox;
    const Json& meta = member(params, "_meta");
    take_identity(action, request->id, meta, client_of(*request, meta));
    const auto execution = executions_.emplace_back(std::make_shared<Execution>(
        io_, request, request->modern && request->can_elicit ? sha256_hex(code) : "", options_.shelf,
        [this](const Execution& over) {
          std::erase_if(executions_, [&](const auto& each) { return each.get() == &over; });
        }));
    when_tools_are_known(code, [execution, action = std::move(action)](State& self) mutable {
      execution->start(*self.options_.runner, std::move(action), self.labels_);
    });
  }

  void resume(const Request& request, const Json& params, const std::string& code_sha256) {
    const auto parked = std::ranges::find_if(executions_, [&](const auto& execution) {
      return execution->is_parked_as(text_member(params, "requestState"), code_sha256);
    });
    if (parked == executions_.end() || !request->modern)
      return request->fail(RpcCode::kInvalidParams,
                           "requestState is used up, expired or for other code. The code was not run again.");
    std::shared_ptr(*parked)->resume(request, member(params, "inputResponses"));
  }

  void hear_answer(const std::string& key, const Json& result) {
    for (const auto& execution : std::vector(executions_))
      if (execution->request() != nullptr && !execution->request()->modern) execution->answer(key, result);
  }

  void cancel(const std::function<bool(const OpenRequest&)>& wanted) {
    for (const auto& execution : std::vector(executions_))
      if (execution->request() != nullptr && wanted(*execution->request())) execution->cancel(true);
    for (const Request& request : std::vector(listings_))
      if (wanted(*request) && std::erase(listings_, request) != 0) request->send({});
  }

  boost::asio::io_context& io_;
  ServerOptions options_;
  bool initialized_;
  bool legacy_takes_forms_ = false;
  Json legacy_client_;
  Json listed_;  // as a client that hears of changes last saw it
  // Whatever one call returned, the model may put in the next.
  std::shared_ptr<std::vector<HeldLabel>> labels_ = std::make_shared<std::vector<HeldLabel>>();
  std::vector<Request> listings_;  // that wait for the toolbox
  std::vector<std::shared_ptr<Execution>> executions_;
};

Server::Server(boost::asio::io_context& io, ServerOptions options)
    : state_(std::make_shared<State>(io, std::move(options))) {}
Server::~Server() { state_->close(); }

broker::Cancel Server::receive(const Json& message, Send send) {
  return std::shared_ptr(state_)->receive(message, std::move(send));
}

}  // namespace cordon::mcp
