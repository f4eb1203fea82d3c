// The options of the commands that ask a running controller.
#pragma once

#include <CLI/CLI.hpp>
#include <string>

#include "userspace/common/json_fwd.hpp"

namespace cordon::cli {

struct ManageOptions {
  std::string socket = "/run/cordon/cordon.sock";
  bool json = false;
};

inline void add_socket_option(CLI::App& command, ManageOptions& options) {
  command.add_option("--socket", options.socket, "The controller's socket")
      ->type_name("PATH")
      ->envname("CORDON_SOCKET")
      ->capture_default_str();
}

inline void add_manage_options(CLI::App& command, ManageOptions& options) {
  add_socket_option(command, options);
  command.add_flag("--json", options.json, "Print JSON");
}

// The table of `ps` and `session list`.
void print_sessions(const Json& sessions);

}  // namespace cordon::cli
