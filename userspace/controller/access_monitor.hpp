#pragma once

#include <functional>

#include "userspace/controller/services.hpp"
#include "userspace/controller/violation_ledger.hpp"

namespace cordon::controller {

// Hears one cell's refusals, from the kernel or from the cell itself, and passes them to its ledger.
class AccessMonitor {
 public:
  struct Options {
    bool expects_lines = false;
    std::function<std::optional<CallReference>()> last_call;
  };

  // Binds the cell to the kernel's enforcer, if that is the one in use. Throws Error.
  AccessMonitor(Enforcement& enforcement, const vmm::Jailed& cell,
                std::shared_ptr<const Confinement> confinement, ViolationLedger& ledger, Options options);

  // Throws Error on a malformed report.
  void hear(vmm::Access access);
  void hear(vmm::Line line);
  // Call once no guest process runs.
  void finish();

 private:
  void record(vmm::Access access, const char* enforcer);

  Enforcement& enforcement_;
  std::shared_ptr<const Confinement> confinement_;
  ViolationLedger& ledger_;
  Options options_;
  Enforcement::Binding binding_;
};

}  // namespace cordon::controller
