// A host's settings: putting the hook there, and keeping actions from taking it out.
#pragma once

#include <string>
#include <string_view>
#include <vector>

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

// A ceiling that refuses changes to every host's settings, to what the host's shell reads as it starts, and
// to `others`.
std::string settings_ceiling(const std::string& workspace, std::vector<std::string> others);

}  // namespace cordon::hook
