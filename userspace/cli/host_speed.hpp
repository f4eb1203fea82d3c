// The checks of `cordon doctor` that are about speed. Each returns what it found. If a setting of the host's
// would help, it throws Error with that and the setting.
#pragma once

#include <string>

namespace cordon::cli {

// In microseconds, as a guest measured them.
struct CallTimes {
  double exit = 0;
  double clock_read = 0;
};

std::string check_huge_pages();
std::string check_vm_creation();
std::string check_exits(const CallTimes& times);
std::string check_udev();

}  // namespace cordon::cli
