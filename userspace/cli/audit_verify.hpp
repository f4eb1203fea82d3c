// `cordon audit verify`. Both print what they find, and return the exit status.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "userspace/audit/segment.hpp"

namespace cordon::cli {

int verify_logs(std::span<const audit::Store> logs, const std::vector<audit::Head>& anchors, bool json);
int verify_extract(const std::string& path, const std::vector<audit::Head>& anchors, bool json);

}  // namespace cordon::cli
