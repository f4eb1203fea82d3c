#pragma once

#include <optional>

#include "vmm/channel/spawner_messages.hpp"
#include "vmm/jail/jail.hpp"
#include "vmm/jail/seccomp.hpp"
#include "vmm/linux/processes/template.hpp"

namespace cordon::vmm {

// What the spawner prepares once, and each cell inherits.
struct Blueprint {
  Identity identity;
  SeccompProgram seccomp;
  Fd spawner;  // pidfd
  Fd template_file;
  std::optional<TemplateImage> image;
  bool rehearse = false;
};

// Process 1 of a new cell: builds the jail, starts the guest's first process, and reports how that ends.
[[noreturn]] void run_cell(Blueprint& blueprint, SpawnRequest request);

}  // namespace cordon::vmm
