#pragma once

#include <optional>
#include <string>
#include <vector>

namespace cordon::api {

// The command line of `cordon serve`. Its paths replace the configuration's, and its lists add to them.
struct ServeOptions {
  std::string config;
  std::string socket;
  std::string audit_log;
  std::vector<std::string> policies;
  std::vector<std::string> ceilings;
  bool exit_with_stdin = false;
  bool on_demand = false;  // nobody looks after it, so it follows its policies itself, and stops when idle
};

// Serves until SIGTERM or SIGINT, and reloads on SIGHUP. Throws Error if it cannot start.
void serve(const ServeOptions& options);

}  // namespace cordon::api
