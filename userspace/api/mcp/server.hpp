// The MCP server that offers execute_code, apart from any transport.
#pragma once

#include <functional>
#include <memory>

#include "userspace/api/mcp/file_shelf.hpp"
#include "userspace/api/rpc_message.hpp"
#include "userspace/broker/tool.hpp"
#include "userspace/controller/runner.hpp"

namespace boost::asio {
class io_context;
}
namespace cordon::policy {
class Policy;
}

namespace cordon::mcp {

class Toolbox;

struct ServerOptions {
  controller::Runner* runner = nullptr;          // outlives the server
  controller::ActionRequest base;                // each action starts as a copy of this
  std::shared_ptr<const policy::Policy> policy;  // for the tool's description only; may be null
  std::string policy_summary;                    // stands in for `policy` where another process holds it
  std::shared_ptr<Toolbox> toolbox;              // the servers of --servers; may be null, or shared
  std::string python_summary;                    // likewise
  std::shared_ptr<FileShelf> shelf = std::make_shared<FileShelf>();
  std::function<void(std::string)> notify;  // sends a message that belongs to no request; may be empty
  std::string legacy_version;               // that the client speaks, if the transport knows
  // For a server that unrelated clients share, as over HTTP without a session. Their ids may collide, so it
  // leaves notifications/cancelled to the transport; it serves legacy requests without `initialize`, and asks
  // those nothing.
  bool shared = false;
};

// What the server sends for a request: any progress and elicitation/create, and then the response.
struct ServerMessage {
  std::optional<std::string> text;  // none if the client cancelled: the request's stream just ends
  bool last = true;
  std::optional<api::RpcCode> error;  // of an error response
};

// One client's state: what `initialize` agreed, its running actions and those parked for an approval. A
// parked action can be resumed through any request to the same Server, so give each principal its own.
// Destroying it cancels every action, and nothing more is sent.
class Server {
 public:
  using Send = std::function<void(ServerMessage)>;

  Server(boost::asio::io_context& io, ServerOptions options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  // Takes any JSON value. `send` may be called before this returns, and is never called for a notification or
  // a response. The result, never empty, cancels the request if it is still unanswered.
  broker::Cancel receive(const Json& message, Send send);

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace cordon::mcp
