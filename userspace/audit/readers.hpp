// Which groups may read a log. The choice is kept beside it, so that every writer's new files follow it.
#pragma once

#include <sys/types.h>

#include <optional>

namespace cordon::audit {

class Store;

struct Readers {
  std::optional<gid_t> records;  // and the policies, and the sinks' positions
  std::optional<gid_t> code;     // and the private fields
  bool operator==(const Readers&) const = default;
};

// As the last grant() left them.
Readers readers_of(const Store& store);

// Gives the log's files to `wanted`, and takes them from any group of an earlier grant. Where there never was
// one, it leaves alone what an operator has set by hand. Throws Error.
void grant(const Store& store, const Readers& wanted);

}  // namespace cordon::audit
