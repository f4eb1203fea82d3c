#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace cordon {

// The first regular file called `name`, in the folders of a PATH, that this thread may run. The result is
// absolute: relative folders, and the empty one, start from `start`.
std::optional<std::string> search_path(std::string_view folders, const std::string& name,
                                       const std::string& start = {});

}  // namespace cordon
