// What the controller says to a spawner, which finds the socket as its standard input.
#pragma once

#include "vmm/channel/messages.hpp"

namespace cordon::vmm {

// The first message. SpawnerOptions explains the fields.
struct SpawnerSetup {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::vector<std::uint32_t> groups;
  Fd kvm;
  Fd template_file;
  bool rehearse = false;
  std::vector<Fd> held;
  CORDON_FIELDS(uid, gid, groups, kvm, template_file, rehearse, held)
};

// Each later message asks for one cell.
struct SpawnRequest {
  Fd channel;
  std::uint64_t disk_limit = 0;
  CORDON_FIELDS(channel, disk_limit)
};

}  // namespace cordon::vmm
