// What the path tables say of a file that an agent's host is about to use, under the host's own names.
#pragma once

#include <string>
#include <vector>

#include "bpf/labels.h"
#include "userspace/controller/host_call.hpp"
#include "userspace/policy/compile.hpp"

namespace cordon::controller {

struct FileFinding {
  std::string path;  // resolved, unless a rule about the name as it is spelled decides
  cordon_operation operation = CORDON_OP_READ;
  cordon_verdict verdict{};
  cordon_marks marks{};
  bool is_beneath = false;  // of the folder that is searched
};

// The use's target, and for a search the first denied file and the first with each label. Throws Error.
std::vector<FileFinding> examine_files(const policy::Compiled& compiled, const HostUse& use);

}  // namespace cordon::controller
