#pragma once

#include "userspace/controller/cell.hpp"
#include "userspace/controller/services.hpp"

namespace cordon::controller {

class Job;

// Owns a cell's binding to the kernel's enforcer. It hears the cell's refusals, from the kernel or from the
// cell itself, and passes them to its job.
class AccessMonitor {
 public:
  // Binds the cell to the kernel's enforcer, if that is the one in use. Throws Error.
  AccessMonitor(Enforcement& enforcement, Cell& cell, std::shared_ptr<const Confinement> confinement,
                Job& job);

  // Throws Error on a malformed report.
  void hear(vmm::Access access);
  void hear(vmm::Line line);
  // Passes on the kernel's events so far.
  void catch_up();
  // Call once no guest process runs.
  void finish();
  // Null unless the kernel enforces, and for an action of a session.
  const Enforcement::Binding& binding() const { return binding_; }

 private:
  Violation describe(std::uint32_t operation, const std::string& target, std::uint32_t rule,
                     const char* enforcer) const;

  Enforcement& enforcement_;
  std::shared_ptr<const Confinement> confinement_;
  Job& job_;
  Enforcement::Binding binding_;
  std::shared_ptr<void> action_binding_;  // in its place, for an action of a session
};

}  // namespace cordon::controller
