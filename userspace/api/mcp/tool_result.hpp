// An action's result as a model sees it.
#pragma once

#include <string>

#include "userspace/api/mcp/file_shelf.hpp"
#include "userspace/common/json_fwd.hpp"
#include "userspace/controller/narration.hpp"

namespace cordon::mcp {

// What a result must allow for in its reader.
struct HostTraits {
  bool takes_links = true;  // as revisions do from 2025-06-18
  // It shows the model structuredContent alone whenever there is any, so an image must come without.
  bool drops_images = false;
};

// Some hosts show the model only the text and some only structuredContent, so each holds everything. A file
// that cannot be returned is lost, and the call fails, unless /output lasts. Linked files and images go on
// `shelf`.
Json tool_result(controller::ActionResult result, const controller::ActionFolders& folders, FileShelf& shelf,
                 HostTraits host);

Json tool_failure(const std::string& message);

}  // namespace cordon::mcp
