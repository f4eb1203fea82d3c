#pragma once

#include "userspace/controller/runner.hpp"

namespace cordon::cli {

// Gives the request this process's standard input, as the kind of file that it is. If it sets `stdin_open`,
// the caller is to pass the input on. Throws Error.
void offer_standard_input(controller::ActionRequest& request, bool over_socket);

}  // namespace cordon::cli
