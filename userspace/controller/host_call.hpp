// A call of one of an agent host's own tools. No cell runs it: Cordon judges and logs it, and the host obeys.
#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "userspace/controller/runner.hpp"

namespace cordon::controller {

// One thing that the call would do.
struct HostUse {
  enum class Kind {
    kRead,
    kList,
    kSearch,  // reads every file beneath the target
    kWrite,
    kFetch,
    kTool,
    kOnlineTool,   // sends its arguments out, so what closes the network closes it
    kUnknownTool,  // may do anything, so it needs a rule that names it
  };

  Kind kind = Kind::kRead;
  std::string target;            // an absolute path, a URL or a tool's name
  std::string arguments = "{}";  // of a tool, as JSON
  std::string names;             // a search reads only files whose names match this pattern, if it is given
  // The host's folder for its own use, such as for plans. There, a path needs no grant.
  std::string own_folder;

  bool is_about_a_path() const { return kind <= Kind::kWrite; }
};

struct HostCall {
  ActionRequest request;  // the ids, and the terms of the session that the conversation's commands run in
  std::string tool;       // as the host names it
  std::vector<HostUse> uses;
  std::stop_token abandoned;  // nobody waits for the verdict any more
};

struct HostVerdict {
  enum class Decision { kAllow, kAsk, kDeny };

  std::string action_id;
  Decision decision = Decision::kAllow;
  std::string reason;  // for the model or the user, unless the call is allowed
};

}  // namespace cordon::controller
