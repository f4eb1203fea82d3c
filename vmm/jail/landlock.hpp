#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "vmm/channel/messages.hpp"

namespace cordon::vmm {

// The kernel's outer bound on a cell where BPF LSM is not to be had. It cannot express deny rules or globs,
// so the cell's own checks draw the exact line. All methods throw Error.
class Landlock {
 public:
  // Ahead of the start: adds those of the likely roots that are the system's, and so not about to be
  // replaced.
  void prepare(int private_root, const std::vector<Root>& likely_roots);
  // Makes the rule set hold exactly `roots` and the private file system.
  void complete(int private_root, const std::vector<Root>& roots);
  // Landlock binds one thread at a time, and what it starts later.
  void bind_thread() const;
  // Whether the host has replaced a root, or a folder above one, since its rule was made.
  bool is_stale() const;

 private:
  void create(int private_root);
  void add(const Root& root);
  void allow(int fd, std::uint64_t rights);

  Fd ruleset_;
  std::uint64_t handled_ = 0;
  std::map<std::pair<std::string, bool>, std::pair<dev_t, ino_t>> added_;  // each root, and its inode
};

}  // namespace cordon::vmm
