// Where each name that the guest sees is really kept.
#pragma once

#include <string>
#include <string_view>

#include "vmm/linux/files/descriptors.hpp"

namespace cordon::vmm {

struct Place {
  std::string real;  // a host path, or one in the private file system
  bool is_private = false;
  bool read_only = false;  // made by the cell
  bool is_anchor = false;  // stands for a mount point, which cannot be removed or renamed
  int mount = -1;
};

// Whether `path` is `folder` or lies beneath it.
bool is_within(std::string_view path, std::string_view folder);
std::string join_path(std::string_view folder, std::string_view name);

// `guest` is absolute and normal.
Place place_of(const std::string& guest);

// Where an open file is now, by the kernel's account. ENOTDIR for a pipe or the like, which has no path.
Result<Place> place_of(const OpenFile& file);

std::string guest_name(const Place& place);

}  // namespace cordon::vmm
