#pragma once

#include <string>

#include "userspace/controller/caller.hpp"

namespace cordon::controller {

// Who asks for an action, as verified by whatever carried the request.
struct Origin {
  Caller caller;
  // A remote caller's name. Its credentials chose the profile, and it cannot name host paths.
  std::string principal;
  // The policy is the asker's own, as with `cordon run`, so a request may set a longer timeout.
  bool owns_policy = false;

  // The queue and the workers are shared out by this.
  std::string name() const { return std::to_string(caller.uid) + ':' + principal; }
};

}  // namespace cordon::controller
