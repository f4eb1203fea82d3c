// Turns a policy and one request's grants into the tables of bpf/matcher.h.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bpf/matcher.h"
#include "userspace/policy/policy.hpp"
#include "vmm/channel/messages.hpp"

namespace cordon::policy {

// Host paths; an empty one is not given. A relative path starts at the working directory.
struct Grants {
  std::string input;
  std::string output;
  std::string workspace;              // writable under its host name, and the value of ${workspace}
  std::vector<std::string> readable;  // folders that keep their host names
  // May be executed, with the interpreter on its #! line. A path, which may lie under /input or /output.
  std::string program;
  std::vector<std::string> protected_paths;  // always denied, such as the audit log and the template cache

  auto operator<=>(const Grants&) const = default;
};

// It reflects the links and mounts of the host when it was compiled.
struct Compiled {
  std::shared_ptr<const Policy> policy;
  std::vector<unsigned> words;
  std::vector<RuleName> rules;     // by id
  std::vector<vmm::Mount> mounts;  // with /input and /output, sorted by guest name
  std::vector<vmm::Root> roots;    // each exists and has no link in it
  Grants grants;

  cordon_tables tables() const { return {words.data(), static_cast<unsigned>(words.size())}; }
  // Safe for any id. Allowed file access cites "granted", unless a trial rule would refuse it.
  const std::string& rule_name(unsigned id) const;
  // For an event that was allowed and watched: true if it is a trial violation. If false, it belongs in the
  // access record when Policy::recording() asks for one, and is otherwise dropped.
  bool is_trial(unsigned id) const { return id < rules.size() && rules[id].trial; }
  bool withholds_label(unsigned id) const { return id < rules.size() && rules[id].withholds_label; }
};

// Throws Error if a folder is missing, if the policy forbids a grant or mount, or if the tables are too
// large.
std::shared_ptr<const Compiled> compile(std::shared_ptr<const Policy> policy, const Grants& grants = {});

}  // namespace cordon::policy
