// Where each name that the guest sees is really kept. The cell and `policy explain` both ask here.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "bpf/matcher.h"
#include "vmm/channel/messages.hpp"

namespace cordon::vmm {

// What a guest path stands for.
struct Place {
  std::string real;  // a host path, or one in the private file system
  bool is_private = false;
  bool read_only = false;  // made by the cell
  bool is_anchor = false;  // stands for a mount point, which cannot be removed or renamed
  int mount = -1;
};

struct FixedLink {
  const char* path;
  const char* target;
};

inline constexpr FixedLink kDescriptorLinks[] = {{"/dev/fd", "/proc/self/fd"},
                                                 {"/dev/stdin", "/proc/self/fd/0"},
                                                 {"/dev/stdout", "/proc/self/fd/1"},
                                                 {"/dev/stderr", "/proc/self/fd/2"},
                                                 {"/dev/ptmx", "pts/ptmx"}};

// Holds the nameless files behind shared memory. No guest path leads there, so no rule on /dev/shm closes it.
inline constexpr const char* kMemoryFolder = "/memfd";

// Whether a path lies in a folder of which each action has its own to write in.
bool is_scratch(std::string_view path);
// The same, leaving out /tmp, where the host's files can show through.
bool is_always_private(std::string_view path);
// Whether it is one of the few files in /etc, such as passwd and resolv.conf, of which each action has its
// own to read.
bool is_own_etc_file(std::string_view path);
// Whether the host's file at a path is out of an action's sight, whatever is granted.
bool is_always_own(std::string_view path);
Place private_place(std::string path);

// The index of the innermost mount that holds a guest path, or -1.
int mount_at(std::span<const Mount> mounts, std::string_view guest);

// One action's names for files. It borrows the tables and the mounts.
struct FileView {
  // `guest` is absolute and normal.
  Place place_of(const std::string& guest) const;
  std::string guest_name(const Place& place) const;
  // The matcher's state for a place.
  unsigned state_of(const Place& place) const;
  // The verdict on a stat, which may show what the place's own rights do not.
  cordon_verdict decide_status(const Place& place, bool is_folder) const;
  // For a place that may not be read: whether its path ends at a name that is missing from a folder where the
  // action may look for names. A search for it is then no violation.
  bool is_plainly_missing(const Place& place) const;

  cordon_tables tables;
  std::span<const Mount> mounts;
  // Whether a name exists, be it only as a link.
  bool (*host_has)(const std::string& path);
  bool (*private_has)(const std::string& path);
};

}  // namespace cordon::vmm
