#pragma once

#include "userspace/controller/services.hpp"

namespace cordon::controller {

class Job;

// Owns a cell's binding to the kernel's enforcer. It hears the cell's refusals, from the kernel or from the
// cell itself, and passes them to its job.
class AccessMonitor {
 public:
  // Binds the cell to the kernel's enforcer, if that is the one in use. Throws Error.
  AccessMonitor(Enforcement& enforcement, const vmm::Jailed& cell,
                std::shared_ptr<const Confinement> confinement, Job& job);

  // Throws Error on a malformed report.
  void hear(vmm::Access access);
  void hear(vmm::Line line);
  // Call once no guest process runs.
  void finish();

 private:
  Violation describe(std::uint32_t operation, const std::string& target, std::uint32_t rule,
                     const char* enforcer) const;

  Enforcement& enforcement_;
  std::shared_ptr<const Confinement> confinement_;
  Job& job_;
  Enforcement::Binding binding_;
};

}  // namespace cordon::controller
