// Writing the cell's own files into the private file system. Paths are absolute within it. What fails is
// left missing.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <string_view>

#include "vmm/linux/result.hpp"

namespace cordon::vmm {

// A host file to build one from, or nothing unless the policy grants it outright. The guest has not asked for
// it, so it must not be what gives a label or a report.
std::string granted_content(const std::string& path);

bool is_placed(const std::string& path);

// Returns whether the last folder is new.
bool make_folders(const std::string& path, mode_t mode = 0755);

// Each of these two appears whole, since another thread may be about to open it.
void put_file(const std::string& path, std::string_view content, mode_t mode = 0444);
void put_link(const std::string& path, const Result<std::string>& target);

// Shows a name in its folder's listing, until a look at the name itself gives it content.
void put_placeholder(const std::string& path);

void remove_tree(const std::string& path);
void remove_entries(const std::string& folder, const std::function<bool(const std::string&)>& unwanted);

}  // namespace cordon::vmm
