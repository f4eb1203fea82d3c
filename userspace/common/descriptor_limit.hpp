#pragma once

#include <sys/resource.h>

#include "base/error.hpp"

namespace cordon {

// As far as this process may.
inline void raise_descriptor_limit() {
  rlimit limit{};
  check(::getrlimit(RLIMIT_NOFILE, &limit), "read the limit on open files");
  limit.rlim_cur = limit.rlim_max;
  check(::setrlimit(RLIMIT_NOFILE, &limit), "raise the limit on open files");
}

}  // namespace cordon
