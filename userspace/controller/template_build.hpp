#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "userspace/controller/access_monitor.hpp"
#include "userspace/controller/cell.hpp"
#include "userspace/controller/memory_use.hpp"

namespace cordon::controller {

// Everything that a template's content follows from, apart from the files that it reads.
std::string template_key(const Caller& caller, const policy::Policy& policy);

// Warms an interpreter in a cell, under the policy of the actions that will be cloned from it.
class TemplateBuild final : Cell::Listener {
 public:
  // Gets the template, or null and the cause. It may destroy the build.
  using Done = std::function<void(std::shared_ptr<const Template>, const std::string& failure)>;

  // Throws Error.
  TemplateBuild(Services& services, const Caller& caller, const std::shared_ptr<const policy::Policy>& policy,
                Done done);

 private:
  void on_message(Cell& cell, vmm::CellMessage message) override;
  void on_lost(Cell& cell, const std::string& reason) override;
  void compile(const Caller& caller);
  void start_if_prepared();
  void supervise();
  void read_output();
  void end(const std::string& failure);
  void report();
  std::string explain_failure() const;

  Services& services_;
  std::shared_ptr<const policy::Policy> policy_;
  Done done_;
  audit::ActionContext context_;
  std::shared_ptr<Template> template_;
  bool saved_ = false;
  std::optional<std::string> outcome_;  // once it has ended: empty, or why it failed
  std::string output_tail_;
  Cell cell_;
  std::shared_ptr<const Confinement> confinement_;
  ViolationLedger ledger_;
  std::optional<AccessMonitor> monitor_;
  std::unique_ptr<egress::Session> names_;  // it may look up users, but gets no connection
  MemoryMeter memory_;
  Alarm poll_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace cordon::controller
