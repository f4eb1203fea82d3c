#pragma once

#include <string>
#include <vector>

namespace cordon::hook {

// The controller that a user's hooks share, if they name the same files. It starts when it is first needed.
class UserService {
 public:
  // With no policy it takes the one for coding agents. The paths are absolute. Throws Error.
  UserService(std::vector<std::string> policies, std::vector<std::string> ceilings, std::string audit_log);

  const std::string& folder() const { return folder_; }
  std::string socket() const { return stem_ + ".sock"; }
  // Returns once it listens. Throws Error, with the controller's own words if it fails.
  void start_unless_running() const;

 private:
  bool is_listening() const;
  std::vector<std::string> command_line() const;

  std::vector<std::string> policies_;
  std::vector<std::string> ceilings_;
  std::string audit_log_;
  std::string folder_;  // this user's alone
  std::string stem_;    // of this service's files there
};

// The path of this program.
std::string own_program();

}  // namespace cordon::hook
