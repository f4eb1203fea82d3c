#pragma once

#include <functional>
#include <memory>
#include <string>

#include "userspace/common/json_fwd.hpp"
#include "userspace/common/loop.hpp"
#include "userspace/controller/runner.hpp"

namespace cordon::api {

// Runs actions in the controller behind a socket. Once the connection is lost, every action is refused.
class SocketClient final : public controller::Runner {
 public:
  // Throws Error.
  SocketClient(IoContext& io, const std::string& path);
  ~SocketClient() override;

  std::shared_ptr<controller::RunningAction> start(controller::ActionRequest request,
                                                   controller::ActionEvents events) override;

 private:
  class State;
  std::shared_ptr<State> state_;
};

// One request on a connection of its own. Throws Error.
Json call_controller(const std::string& path, std::string_view method, const Json& params);

}  // namespace cordon::api
