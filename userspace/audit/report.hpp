#pragma once

#include <string>

#include "userspace/audit/fleet.hpp"
#include "userspace/audit/kept_code.hpp"

namespace cordon::audit {

struct ReportOptions {
  std::size_t timelines = 100;  // the latest of the actions with violations, and then of the rest
  bool include_code = false;    // each violation's source line, arguments and URL paths
};

// One HTML page that loads nothing and runs no script.
std::string html_report(std::span<const Store> logs, const Query& query, const ReportOptions& options,
                        Omissions& omissions);

}  // namespace cordon::audit
