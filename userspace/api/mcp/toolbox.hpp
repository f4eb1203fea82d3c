// The tools of other MCP servers, offered to actions as server.tool.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/api/mcp/servers_file.hpp"
#include "userspace/broker/tool.hpp"

namespace boost::asio {
class io_context;
}

namespace cordon::mcp {

// Starts no server before when_ready(). Destroy it before the io_context.
class Toolbox : public broker::ToolSource {
 public:
  Toolbox(boost::asio::io_context& io, std::vector<ServerEntry> servers);
  ~Toolbox() override;

  // Calls `ready`, perhaps at once, when each server has listed its tools, has failed or is overdue. It also
  // asks again, in the background, for a list that is stale or could not be had.
  void when_ready(std::function<void()> ready);
  // The same, for what can do without a slow server: after a few seconds, it waits only for one whose tools
  // `code` may want.
  void when_ready_for(std::string_view code, std::function<void()> ready);
  // `changed` is called after each listing, and replaces any earlier listener.
  void on_listing(std::function<void()> changed);
  // A line for each server that has no list of tools.
  std::vector<std::string> problems() const;

  // Stops the servers now, once no call is in flight. It then has no tools.
  void close();

  const std::vector<broker::Tool>& tools() const override;
  std::string outage_of(const std::string& tool) const override;
  broker::Cancel call(const broker::ToolCall& call, Done done) override;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace cordon::mcp
