// The egress broker: answers a guest's name look-ups and carries its connections to the hosts that the policy
// allows. Everything here is called, and calls back, on the controller's thread.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/common/violation.hpp"
#include "userspace/egress/settings.hpp"
#include "vmm/channel/messages.hpp"

namespace boost::asio {
class io_context;
}

namespace cordon::audit {
struct Entry;
}

namespace cordon::policy {
class HostName;
class Policy;
}  // namespace cordon::policy

namespace cordon::egress {

class HostTable;
// What restrictions say of a connection. `rule` is empty if they say nothing.
struct Restricted {
  std::string rule;
  std::string reason;
  bool trial = false;
};

// Asked on a connection's thread, about bytes that the guest has just sent.
using SendGate = std::function<Restricted()>;

// Where an action's events go. The controller adds the action's ids. Neither may destroy the NetworkAccess.
struct Observer {
  std::function<void(Violation)> violation;
  std::function<void(const audit::Entry&)> record;
  // For a policy with labels or restrictions. The first gives the host's labels, unless it refuses. The
  // second may return nothing.
  std::function<Restricted(const policy::HostName& host, const std::string& target)> before_connect;
  std::function<SendGate(const policy::HostName& host)> gate_for;
};

// One action's use of the broker. It must not outlive its Broker.
class NetworkAccess {
 public:
  virtual ~NetworkAccess() = default;
  virtual void adopt(vmm::NameQuery request) = 0;
  virtual void adopt(vmm::Connect request) = 0;
  virtual bool has_connections() = 0;
  // Reports whatever is outstanding, and ends nothing.
  virtual void catch_up() = 0;
  // Ends every connection and reports whatever is outstanding before it returns. Nothing is reported later.
  virtual void finish() = 0;
};

// Starts no thread and makes no key until an action needs one.
class Broker {
 public:
  // Throws Error on a bad setting.
  Broker(boost::asio::io_context& controller, const Settings& settings);
  ~Broker();

  // Applies to actions that open their access from now on. Throws Error, and changes nothing, on a bad
  // setting.
  void reconfigure(const Settings& settings);

  // For the guest's environment, as NAME=value. Empty for a policy without host rules.
  static std::vector<std::string> environment(const policy::Policy& policy);
  // For vmm::Start::files: what those variables name. Throws Error.
  std::vector<vmm::ProvidedFile> files(const policy::Policy& policy);

  // The actions of a session share `names`.
  std::unique_ptr<NetworkAccess> open(std::shared_ptr<const policy::Policy> policy, Observer observer,
                                      std::shared_ptr<HostTable> names = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cordon::egress
