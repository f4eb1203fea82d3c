#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "userspace/common/loop.hpp"
#include "userspace/controller/confinement.hpp"

namespace cordon::controller {

// When a grant's expiry takes some access away.
struct AccessLoss {
  Time time;
  std::string why;
};

// The first that a job which starts now could meet in its `lifetime`. Its cell is given that time beforehand,
// since a controller that is stopped ends nothing.
std::optional<AccessLoss> first_loss(const Confinement& held, std::chrono::milliseconds lifetime);

// Ends whatever still holds a grant when it expires. Open files and connections cannot be taken back from a
// running program, so new tables would not be enough.
class ExpiryWatch {
 public:
  // An action or a session.
  struct Holder {
    std::shared_ptr<const policy::Compiled> compiled;
    std::function<void(const std::string& why)> end;
  };

  ExpiryWatch(IoContext& io, std::function<std::vector<Holder>()> holders)
      : io_(io), holders_(std::move(holders)) {}

  // Something is about to run under `policy`. Throws Error.
  void watch(const policy::Policy& policy);
  // Does what is due, in case the timer has rung and the loop has yet to hear it.
  void catch_up();

 private:
  void sweep();
  std::optional<std::string> judge(const policy::Compiled& held, bool may_take_time);

  IoContext& io_;
  std::function<std::vector<Holder>()> holders_;
  std::optional<Time> due_;
  Fd timer_;
  std::optional<Watch> rung_;
};

}  // namespace cordon::controller
