// What a request adds to the guest's environment.
#pragma once

#include <string>
#include <vector>

namespace cordon::controller {

struct ActionRequest;

// `environment`, a list of NAME=VALUE, with the request's variables in place of those of the same name.
std::vector<std::string> with_request_variables(std::vector<std::string> environment,
                                                const ActionRequest& request);

// All that may be logged of them.
std::vector<std::string> variable_names(const ActionRequest& request);

}  // namespace cordon::controller
