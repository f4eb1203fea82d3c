#pragma once

#include <memory>

#include "userspace/api/rpc_peer.hpp"
#include "userspace/broker/tool.hpp"

namespace cordon::api {

// The tools and approvals of one action, which the client that started it answers for.
class ClientTools final : public broker::ToolSource, public broker::Approver {
 public:
  ClientTools(std::weak_ptr<RpcPeer> peer, std::string request_id, std::vector<broker::Tool> tools)
      : peer_(std::move(peer)), request_id_(std::move(request_id)), tools_(std::move(tools)) {}

  void set_action_id(std::string id) { action_id_ = std::move(id); }

  const std::vector<broker::Tool>& tools() const override { return tools_; }
  broker::Cancel call(const broker::ToolCall& call, ToolSource::Done done) override;
  broker::Cancel ask(const broker::ToolCall& call, const std::string& rule, Approver::Done done) override;

 private:
  broker::Cancel send(std::string_view method, const broker::ToolCall& call, ObjectText params,
                      std::function<void(RpcResponse)> done);

  std::weak_ptr<RpcPeer> peer_;
  std::string request_id_;  // as JSON text
  std::string action_id_;
  std::vector<broker::Tool> tools_;
};

}  // namespace cordon::api
