// The files of a private /output, for a command that shows no result. They would otherwise go with the guest.
#pragma once

#include "userspace/controller/runner.hpp"

namespace cordon::cli {

// Has the result carry those files, and changes nothing about how the action ends. False if they last
// anyway, in a host folder or a session.
bool ask_for_private_files(controller::ActionRequest& request);

// Saves them in a new private folder. Says on stderr where that is, and what it could not save.
void keep_private_files(const controller::ActionResult& result);

}  // namespace cordon::cli
