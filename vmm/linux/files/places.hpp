// This cell's view of the files, and the places of its open ones.
#pragma once

#include <string>

#include "base/path.hpp"
#include "vmm/linux/files/descriptors.hpp"
#include "vmm/view/file_view.hpp"

namespace cordon::vmm {

FileView file_view();

// `guest` is absolute and normal.
Place place_of(const std::string& guest);

// Where an open file is now, by the kernel's account. ENOTDIR for a pipe or the like, which has no path.
Result<Place> place_of(const OpenFile& file, bool* is_removed = nullptr);

std::string guest_name(const Place& place);

}  // namespace cordon::vmm
