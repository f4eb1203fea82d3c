#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "userspace/api/http/settings.hpp"
#include "userspace/api/mcp/file_shelf.hpp"
#include "userspace/common/http_server.hpp"
#include "userspace/common/worker.hpp"
#include "userspace/controller/controller.hpp"

namespace cordon::api {

// Starts actions as one remote caller, under the profile that its credentials give it.
class RemoteClient final : public controller::Runner {
 public:
  // Throws Error.
  RemoteClient(controller::Controller& controller, const RemoteClientSettings& settings);

  bool made(const HttpRequest& request) const;
  bool has_credentials_of(const RemoteClient& other) const;
  // A token is a choice made for one request, so it outranks the certificate of the connection.
  std::pair<bool, bool> precedence() const { return {!token_sha256_.empty(), !certificate_.empty()}; }
  const std::string& name() const { return origin_.principal; }
  const std::string& profile() const { return profile_; }
  void find_policy(controller::Controller::PolicyFound done) const {
    controller_.find_policy(origin_, profile_, std::move(done));
  }
  Worker& worker() const { return controller_.worker_for(origin_); }
  std::vector<controller::SessionSummary> sessions() const { return controller_.sessions(origin_); }
  bool close_session(const std::string& name) { return controller_.close_session(origin_, name); }

  std::shared_ptr<controller::RunningAction> start(controller::ActionRequest request,
                                                   controller::ActionEvents events) override;

  // What MCP needs from one request to the next.
  std::shared_ptr<mcp::FileShelf> shelf = std::make_shared<mcp::FileShelf>();
  std::multimap<std::string, broker::Cancel> open_mcp_requests;

 private:
  controller::Controller& controller_;
  controller::Origin origin_;
  std::string profile_;
  std::string token_sha256_;
  std::string certificate_;
};

using RemoteClients = std::vector<std::shared_ptr<RemoteClient>>;

// In order of precedence. Throws Error.
RemoteClients load_clients(controller::Controller& controller, const HttpSettings& settings);

}  // namespace cordon::api
