// Counts what each call adds to any disk against the action's limit.
#pragma once

#include <functional>

#include "vmm/linux/files/resolver.hpp"

namespace cordon::vmm {

// For a write of `size` bytes at `offset`, or at the file's own position if that is -1. `write` gets how many
// of them the limit leaves room for.
Outcome meter_write(const OpenFile& file, std::int64_t offset, std::uint64_t size,
                    const std::function<Outcome(std::uint64_t)>& write);

// For a call that makes a file `size` bytes long, and may fill up to `filling` bytes of holes in it.
Outcome meter_resize(int fd, bool is_private, std::uint64_t size, const std::function<Outcome()>& resize,
                     std::uint64_t filling = 0);

// Before a shared mapping, which can fill any hole in the file.
Outcome meter_holes(const OpenFile& file);

// For a call that makes a name.
Outcome meter_creation(const Location& location, const std::function<Outcome()>& create);

// Opens `location`, which may create or empty a file.
Result<Fd> open_metered(const Location& location, cordon_operation operation, int flags, mode_t mode);

// For a call that removes or replaces what is at `location`.
Outcome meter_removal(const Location& location, const std::function<Outcome()>& remove);

// For a call that sets an extended attribute to `size` bytes. `set` gets the flags to use, and `old_size` is
// asked only about an attribute that the action may change.
Outcome meter_attribute(bool is_private, std::uint64_t size, int flags,
                        const std::function<Outcome(int)>& set, const std::function<Outcome()>& old_size);
Outcome meter_attribute_removal(bool is_private, const std::function<Outcome()>& remove);

}  // namespace cordon::vmm
