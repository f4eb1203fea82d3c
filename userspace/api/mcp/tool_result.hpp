// An action's result as a model sees it.
#pragma once

#include <string>

#include "userspace/api/mcp/file_shelf.hpp"
#include "userspace/common/json_fwd.hpp"
#include "userspace/controller/narration.hpp"

namespace cordon::mcp {

// Some hosts show the model only the text and some only structuredContent, so each holds everything. With an
// image, which those hosts would drop, structuredContent is left out. A file that cannot be returned is lost,
// and the call fails, unless /output lasts. Linked files go on `shelf`. Revisions before 2025-06-18 take no
// links.
Json tool_result(controller::ActionResult result, const controller::ActionFolders& folders, FileShelf& shelf,
                 bool takes_links);

Json tool_failure(const std::string& message);

}  // namespace cordon::mcp
