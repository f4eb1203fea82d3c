// glibc loads C.UTF-8 from a dozen files, which takes half of a small program's system calls, unless it finds
// an archive of them. Where the host has none, the cell makes one.
#pragma once

#include "vmm/linux/files/location.hpp"

namespace cordon::vmm {

// For a file that is to be read and is missing: the cell's archive if that was meant, and otherwise
// `missing`.
Location or_locale_archive(Location missing);

}  // namespace cordon::vmm
