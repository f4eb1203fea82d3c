// An action's result as a model sees it.
#pragma once

#include <string>

#include "userspace/common/json_fwd.hpp"
#include "userspace/controller/result.hpp"

namespace cordon::mcp {

// Some hosts show the model only the text and some only structuredContent, so each holds everything. With an
// image, which those hosts would drop, structuredContent is left out. `output_is_kept` says that /output is a
// host folder; otherwise a file that cannot be attached is lost, and the call fails.
Json tool_result(controller::ActionResult result, bool output_is_kept);

Json tool_failure(const std::string& message);

}  // namespace cordon::mcp
