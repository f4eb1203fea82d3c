// Puts a cell under a compiled policy, with whichever enforcers this host has.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "userspace/common/loop.hpp"
#include "userspace/enforce/kernel_enforcer.hpp"
#include "userspace/policy/compile.hpp"
#include "vmm/channel/messages.hpp"

namespace cordon::controller {

// A compiled policy, in the forms that a cell and the kernel take. Many actions may share one.
struct Confinement {
  std::shared_ptr<const policy::Compiled> compiled;
  Fd tables;
  std::shared_ptr<const enforce::KernelPolicy> kernel_policy;  // null when the cell and Landlock enforce
  std::vector<std::string> enforcers;
  mutable std::map<Time, bool> keeps_access_at;  // what first_loss has found, for the next job

  // A Start with the policy's part filled in.
  vmm::Start start_message() const;
};

// Owns the BPF programs, where they load, and routes their events to the cells that caused them.
class Enforcement {
 public:
  using Handler = std::function<void(enforce::Event)>;
  // Dropping it kills what is left of the cell.
  using Binding = std::shared_ptr<enforce::Binding>;

  // Loads the BPF programs if the host allows it.
  explicit Enforcement(IoContext& io);

  std::vector<int> held_fds() const;
  // Empty if the BPF programs are loaded.
  std::string why_no_kernel_enforcer() const { return kernel_.enforcer ? "" : kernel_.reason; }
  // Throws Error unless this host has a kernel enforcer, and all that `policy` requires.
  std::vector<std::string> enforcers_for(const policy::Policy& policy) const;
  // Throws Error.
  std::shared_ptr<const Confinement> prepare(std::shared_ptr<const policy::Compiled> compiled);
  // Null if the cell enforces. `handler` hears the kernel's events while the binding lives. Throws Error.
  Binding bind(const vmm::Jailed& cell, const Confinement& confinement,
               std::shared_ptr<enforce::KernelLabels> labels, Handler handler);
  // For a confinement with a kernel_policy. Throws Error.
  std::shared_ptr<enforce::KernelLabels> new_labels() const { return kernel_.enforcer->new_labels(); }
  // The same for one action of a session whose cell is bound. Its events no longer go to the cell's handler.
  std::shared_ptr<void> bind_action(enforce::Binding& cell, std::uint32_t action,
                                    const Confinement& confinement, Handler handler);
  // Delivers the kernel's events so far. False if it is already doing so.
  bool drain();

 private:
  bool uses_kernel(const policy::Policy& policy) const;

  enforce::KernelEnforcer::Loaded kernel_;
  int landlock_abi_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Handler> handlers_;  // by cookie, and action or 0
  std::optional<Watch> ring_;
  Alarm backlog_;
  bool is_draining_ = false;
};

}  // namespace cordon::controller
