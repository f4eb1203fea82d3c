#include <re2/re2.h>

#include "base/error.hpp"
#include "userspace/api/http/endpoints.hpp"
#include "userspace/api/mcp/protocol.hpp"
#include "userspace/api/mcp/server.hpp"
#include "userspace/common/ids.hpp"
#include "userspace/common/json.hpp"

namespace cordon::api {
namespace {

// It only keeps apart the request ids of hosts that share credentials, so no controller has to remember it.
constexpr const char* kMcpSessionHeader = "Mcp-Session-Id";

const Json& stated_version(const Json& message) {
  return member(member(member(message, "params"), "_meta"), mcp::kVersionKey);
}

// A gateway may route or authorise by these headers, so they have to say what the body does. Throws Error.
void check_mirrored_headers(const HttpHeaders& headers, const Json& message) {
  const bool modern = stated_version(message).is_string();
  const auto expect = [&](const char* name, const std::string& wanted) {
    const auto value = find_header(headers, name);
    if (value ? mcp::decode_header_value(*value) != wanted : modern)
      throw Error(std::string("the header ") + name + " is missing, or differs from the body");
  };
  const std::string& method = text_member(message, "method");
  expect("Mcp-Method", method);
  if (method == "tools/call") expect("Mcp-Name", text_member(member(message, "params"), "name"));
  if (modern) expect("MCP-Protocol-Version", stated_version(message));
}

// A legacy client reads 404 as "the session is gone", so all its errors come with 200.
int status_for(std::optional<RpcCode> error, bool modern) {
  if (!error || (!modern && error != RpcCode::kInvalidRequest)) return 200;
  return error == RpcCode::kUnknownMethod ? 404 : 400;
}

// One POST. The answer is plain JSON unless progress comes first.
struct McpPost {
  std::shared_ptr<RemoteClient> client;
  std::shared_ptr<HttpReply> reply;
  bool modern = false;
  bool streaming = false;
  bool answered = false;
  bool opens_session = false;
  std::optional<decltype(client->open_mcp_requests)::iterator> listed;

  void unlist() {
    if (listed) client->open_mcp_requests.erase(*listed);
    listed.reset();
  }

  void send(mcp::ServerMessage message) {
    auto& [text, last, error] = message;
    answered = last;
    if (last) unlist();
    if (last && !streaming && text) {
      HttpResponse response = json_text_response(status_for(error, modern), *std::move(text));
      if (opens_session) response.headers.emplace_back(kMcpSessionHeader, new_id());
      return reply->send(std::move(response));
    }
    if (!std::exchange(streaming, true))
      reply->begin(200, {{"Content-Type", "text/event-stream"},
                         {"Cache-Control", "no-store"},
                         {"X-Accel-Buffering", "no"}});
    if (text) reply->write("event: message\ndata: " + *text + "\n\n");
    if (last) reply->end();
  }
};

struct PostedMessage {
  Json message;
  std::optional<HttpResponse> refusal;
  std::string mcp_session;
  std::string version;
  const controller::Runtime* runtime = nullptr;
};

// A host can be given nothing but a URL and headers. Throws Error.
const controller::Runtime& language_in(const HttpRequest& request) {
  static const RE2 parameter("[?&]language=([^&]*)", RE2::Latin1);
  std::string name;
  return RE2::PartialMatch(request.target, parameter, &name) ? controller::find_language(name)
                                                             : controller::kPythonRuntime;
}

PostedMessage read_post(const HttpRequest& request) {
  Json message;
  const controller::Runtime* runtime = nullptr;
  RpcCode failure = RpcCode::kParseError;
  try {
    message = parse_json(request.body, "the request");
    failure = RpcCode::kHeaderMismatch;
    if (message.contains("id")) check_mirrored_headers(request.headers, message);
    failure = RpcCode::kInvalidParams;
    runtime = &language_in(request);
    const auto version = find_header(request.headers, "MCP-Protocol-Version");
    if (message.contains("id") && version && stated_version(message).is_null() &&
        !mcp::is_legacy_version(*version))
      throw Error(std::string("MCP-Protocol-Version is no legacy version, and _meta has no ") +
                  mcp::kVersionKey);
  } catch (const Error& error) {
    const std::string id = mcp::id_text(member(message, "id"));
    return {{}, json_text_response(400, error_message(id, {failure, error.what()}))};
  }
  return {std::move(message),
          {},
          find_header(request.headers, kMcpSessionHeader).value_or(""),
          find_header(request.headers, "MCP-Protocol-Version").value_or(""),
          runtime};
}

void answer_post(IoContext& io, const std::shared_ptr<RemoteClient>& client, const std::string& session,
                 const PostedMessage& posted, std::shared_ptr<const policy::Policy> policy,
                 const std::shared_ptr<HttpReply>& reply) {
  const Json& message = posted.message;
  const auto key_of = [&](const Json& id) {
    return dump_json(Json::array({session, posted.mcp_session, id}));
  };
  if (text_member(message, "method") == "notifications/cancelled") {
    const std::string key = key_of(member(member(message, "params"), "requestId"));
    if (client->open_mcp_requests.count(key) == 1)
      broker::Cancel(client->open_mcp_requests.find(key)->second)();
  }
  const auto post = std::make_shared<McpPost>(McpPost{client, reply, !stated_version(message).is_null()});
  post->opens_session = text_member(message, "method") == "initialize";
  mcp::ServerOptions options{.runner = client.get(),
                             .policy = std::move(policy),
                             .shelf = client->shelf,
                             .legacy_version = posted.version,
                             .shared = true};
  options.base.session = session;
  options.base.runtime = posted.runtime;
  const auto server = std::make_shared<mcp::Server>(io, std::move(options));
  const auto cancel =
      server->receive(message, [&io, post, weak = std::weak_ptr(server)](mcp::ServerMessage answer) {
        if (answer.last) defer(io, [outlives_this_call = weak.lock()] {});
        post->send(std::move(answer));
      });
  if (post->answered) return;
  if (!message.contains("id") || !message.contains("method")) return reply->send({202});
  post->listed = client->open_mcp_requests.emplace(key_of(message["id"]), cancel);
  // This callback is also what keeps the server until the answer is sent.
  reply->on_disconnect([server, cancel, post = std::weak_ptr(post)] {
    if (const auto open = post.lock()) open->unlist();
    cancel();
  });
}

}  // namespace

void post_mcp(HttpCall& call) {
  const std::size_t bytes = call.request.body.size();
  const auto posted = std::make_shared<PostedMessage>();
  auto answer = [&io = call.io, client = call.client, reply = call.reply, session = call.session, bytes,
                 posted](auto policy) {
    try {
      answer_post(io, client, session, *posted, policy.value(), reply);
    } catch (const std::exception& error) {
      reply->send(error_response(500, "set_up", error.what()));
    }
    // Freeing a large tree takes nearly as long as building it.
    client->worker().process(
        bytes, [posted] { posted->message = nullptr; }, [](auto&& free) { free(); });
  };
  call.client->worker().process(
      bytes, [request = std::move(call.request)] { return read_post(request); },
      [client = call.client, reply = call.reply, posted, answer = std::move(answer)](auto&& read) {
        try {
          *posted = read();
          posted->refusal ? reply->send(std::move(*posted->refusal)) : client->find_policy(answer);
        } catch (const std::exception& error) {
          reply->send(error_response(500, "set_up", error.what()));
        }
      });
}

}  // namespace cordon::api
