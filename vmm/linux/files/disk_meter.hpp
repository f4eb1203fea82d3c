// Counts what an action adds to any disk against its limit.
#pragma once

#include <functional>

#include "vmm/linux/files/resolver.hpp"

namespace cordon::vmm {

// For a write of `size` bytes at `offset`, or at the file's own position if that is -1. `write` gets how many
// of them the limit leaves room for.
Outcome meter_write(const OpenFile& file, std::int64_t offset, std::uint64_t size,
                    const std::function<Outcome(std::uint64_t)>& write);

// For a call that makes a file `size` bytes long. A hole counts in full, since a mapping can fill it unseen.
Outcome meter_resize(int fd, bool is_private, std::uint64_t size, const std::function<Outcome()>& resize);

// For a call that makes a name.
Outcome meter_creation(const Location& location, const std::function<Outcome()>& create);

// For a call that removes or replaces what is at `location`.
Outcome meter_removal(const Location& location, const std::function<Outcome()>& remove);

}  // namespace cordon::vmm
