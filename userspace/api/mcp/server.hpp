// The MCP server that offers execute_code, apart from any transport.
#pragma once

#include <functional>
#include <memory>

#include "userspace/broker/tool.hpp"
#include "userspace/common/json_fwd.hpp"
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
  // For a server that unrelated clients share, as over HTTP without a session. Their ids may collide, so it
  // ignores notifications/cancelled; it serves legacy requests without `initialize`, and asks those nothing.
  bool shared = false;
};

// One client's state: what `initialize` agreed, its running actions and those parked for an approval. A
// parked action can be resumed through any request to the same Server, so give each principal its own.
// Destroying it cancels every action, and nothing more is sent.
class Server {
 public:
  // Carries one request's messages to the client: any progress and elicitation/create, then, with `last`
  // set, the response. If the client cancels, the last message is null: send nothing and end the stream.
  using Send = std::function<void(const Json& message, bool last)>;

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
