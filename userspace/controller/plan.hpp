#pragma once

#include <memory>

#include "userspace/controller/confinement.hpp"
#include "userspace/controller/output_folder.hpp"
#include "userspace/controller/pool.hpp"

namespace cordon::controller {

// What a request comes to under its profile. An action keeps it to the end, whatever is reloaded meanwhile.
struct Plan {
  std::shared_ptr<const policy::Policy> policy;
  std::shared_ptr<const Confinement> confinement;
  std::shared_ptr<const Confinement> session_confinement;  // the same, less the grant of a command's program
  std::shared_ptr<Pool> pool;                              // null in a session
  std::chrono::milliseconds timeout{};
  std::string program;                   // the host path of the runtime's own, if it has one
  std::string working_directory;         // empty for /output
  std::shared_ptr<OutputFolder> output;  // null when /output is private
};

}  // namespace cordon::controller
