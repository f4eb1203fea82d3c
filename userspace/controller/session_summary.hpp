#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "userspace/audit/log.hpp"

namespace cordon::controller {

struct SessionSummary {
  audit::ActionContext context;  // with session_id, and no action's ids
  std::string name;
  double age_seconds = 0;
  double idle_seconds = 0;
  std::uint64_t actions = 0;  // so far
  std::size_t running = 0;    // or waiting for their turn
  pid_t pid = 0;              // of its cell, once it has one
};

}  // namespace cordon::controller
