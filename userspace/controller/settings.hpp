#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "userspace/audit/log.hpp"
#include "userspace/controller/caller.hpp"
#include "userspace/egress/settings.hpp"

namespace cordon::controller {

// A named policy in a shared controller, and who may use it.
struct ProfileSettings {
  std::vector<std::string> policies;
  std::vector<std::string> ceilings;  // beside the controller's own
  std::vector<uid_t> users;
  std::vector<gid_t> groups;
  bool everyone = false;
  // Whether a request's input, output and program are granted by being named, as they are without a profile.
  bool request_grants = false;
  std::optional<Caller> remote_caller;  // of a remote client that uses it
};

struct Capacity {
  std::size_t actions = 512;  // that run at once
  std::size_t actions_per_caller = 512;
  std::size_t queue = 1024;
  std::size_t sessions = 1024;
  std::size_t sessions_per_caller = 256;
};

// A controller of one action starts no thread for slow work, and prepares and keeps nothing for later.
enum class Use { kOneAction, kManyActions };

struct Settings {
  Use use = Use::kManyActions;
  // For requests that name no profile, unless a profile is called "default".
  std::vector<std::string> policies;
  std::vector<std::string> ceilings;  // over every profile too
  std::map<std::string, ProfileSettings> profiles;
  Capacity capacity;
  std::size_t ready_cells = 4;  // for each template in use
  egress::Settings network;
  std::vector<std::string> secret_files;  // the service's own, which no action may reach

  // A reload does not change these. An empty path means the XDG default.
  std::string audit_log;
  audit::LogOptions log;
  std::string cache_folder;
};

}  // namespace cordon::controller
