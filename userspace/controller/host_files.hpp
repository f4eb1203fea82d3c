// What the path tables say of a file that an agent's host is about to use, under the host's own names.
#pragma once

#include <chrono>
#include <stop_token>
#include <string>
#include <vector>

#include "bpf/labels.h"
#include "userspace/controller/host_call.hpp"
#include "userspace/policy/compile.hpp"

namespace cordon::controller {

struct FileFinding {
  std::string path;  // resolved, unless a rule about the name as it is spelled decides
  cordon_operation operation = CORDON_OP_READ;
  bool allowed = false;
  std::string rule;
  bool is_trial = false;  // it is allowed, but `rule` would refuse it
  cordon_marks marks{};
  bool is_beneath = false;  // of the folder that is searched
};

// Tables in which every path is granted, so that only the denials and bounds of `of_profile` refuse. Throws
// Error.
policy::Compiled compile_for_own_folders(std::shared_ptr<const policy::Policy> of_profile,
                                         const policy::Grants& grants);

// Examines the uses of one call, which share its limits.
class FileExaminer {
 public:
  // `in_own_folders` is used only if a use has an own folder.
  FileExaminer(const policy::Compiled& compiled, const policy::Compiled& in_own_folders,
               std::chrono::steady_clock::time_point deadline, std::stop_token abandoned)
      : compiled_(compiled),
        in_own_folders_(in_own_folders),
        deadline_(deadline),
        abandoned_(std::move(abandoned)) {}

  // The use's target, and for a search the first denied file and the first with each label. Throws Error.
  std::vector<FileFinding> examine(const HostUse& use);

 private:
  // `own` is the use's own folder, resolved, or empty.
  FileFinding judge_spelled(const std::string& path, cordon_operation operation,
                            const std::string& own) const;
  FileFinding judge_resolved(const std::string& path, cordon_operation operation,
                             const std::string& own) const;
  // Throws Error once the call is past a limit.
  void count_name();

  const policy::Compiled& compiled_;
  const policy::Compiled& in_own_folders_;
  std::chrono::steady_clock::time_point deadline_;
  std::stop_token abandoned_;
  std::size_t names_ = 0;
};

}  // namespace cordon::controller
