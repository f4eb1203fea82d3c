#pragma once

#include <string>

namespace cordon::vmm {

// Ubuntu's ldconfig is a shell script that serves dpkg, and otherwise only runs ldconfig.real. Every action
// may run ldconfig, and not every one a shell, so that program runs in the script's place if it exists.
// Empty for any other script.
inline std::string program_wrapped_by(const std::string& script) {
  return script == "/usr/sbin/ldconfig" || script == "/sbin/ldconfig" ? script + ".real" : "";
}

}  // namespace cordon::vmm
