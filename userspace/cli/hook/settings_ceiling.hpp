// Keeps actions from taking the hook out.
#pragma once

#include <string>
#include <vector>

namespace cordon::hook {

// A ceiling that refuses changes to every host's settings, to what the host's shell reads as it starts, and
// to `others`.
std::string settings_ceiling(const std::string& workspace, std::vector<std::string> others);

}  // namespace cordon::hook
