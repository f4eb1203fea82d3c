// The params of `run` and `exec`, in both directions.
#pragma once

#include <vector>

#include "userspace/common/json_fwd.hpp"
#include "userspace/controller/runner.hpp"

namespace cordon::api {

struct WireRequest {
  controller::ActionRequest action;  // without its tool source and approver
  std::vector<broker::Tool> tools;
  bool has_approver = false;
  bool stream = false;
  bool narrate = false;
  bool stdin_is_file = false;
};

// Throws Error, naming the parameter, for one that is unknown, missing or of the wrong type.
WireRequest parse_request(Json params, bool is_program);
// The same, for `put_file` and `get_file`.
controller::ActionRequest parse_transfer(Json params, bool is_put);
Json request_params(const controller::ActionRequest& request, bool stream);
// Bytes that are not UTF-8, such as a Latin-1 script or file name, travel as {"base64": "..."}.
Json bytes_param(const std::string& bytes);

// A member that is left out is that of a terminal of 24 by 80. Throws Error.
vmm::TerminalSize parse_terminal_size(const Json& value);
Json terminal_params(vmm::TerminalSize size);

}  // namespace cordon::api
