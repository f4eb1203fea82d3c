// Putting the hook in a host's settings.
#pragma once

#include <string>
#include <string_view>

#include "userspace/cli/hook/host.hpp"

namespace cordon::hook {

// The text of the settings file `path` with a hook that runs `command`, in place of any earlier one of
// Cordon's. All else stays as it is written. Throws Error.
std::string with_hook(const Host& host, std::string text, const std::string& path,
                      const std::string& command);

// Empty if there is no such file. Throws Error.
std::string read_settings(const std::string& path);
// All at once, through any link, and keeping the file's owner and mode. Throws Error.
void replace_file(const std::string& path, std::string_view text);

}  // namespace cordon::hook
