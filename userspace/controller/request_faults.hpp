#pragma once

#include "userspace/controller/origin.hpp"
#include "userspace/controller/runner.hpp"

namespace cordon::controller {

// Why no policy could let `origin` make this request, or null.
const char* find_fault(const Origin& origin, const ActionRequest& request);

}  // namespace cordon::controller
