#pragma once

#include "userspace/controller/cell.hpp"
#include "userspace/controller/effect_fold.hpp"
#include "userspace/controller/services.hpp"

namespace cordon::controller {

class Job;

// Owns a cell's binding to the kernel's enforcer. It hears the cell's refusals, from the kernel or from the
// cell itself, and the effects in its journal, and passes them to its job in the order in which they
// happened.
class AccessMonitor final : JournalReader::Listener {
 public:
  // Binds the cell to the kernel's enforcer, if that is the one in use. Throws Error.
  AccessMonitor(Services& services, Cell& cell, std::shared_ptr<const Confinement> confinement, Job& job);
  AccessMonitor(const AccessMonitor&) = delete;
  ~AccessMonitor();

  // Throws Error on a malformed report.
  void hear(vmm::Access access);
  void hear(vmm::Line line);
  void hear(const vmm::JournalEntry& entry) { journal_->hear(entry.bytes); }
  // For a job that goes on for a while. A short one's effects are read at its end.
  void keep_reading() { journal_->keep_reading(); }
  // Passes on the kernel's events so far.
  void catch_up();
  // Call once no guest process runs.
  void finish();
  // For an action of a session, once its last thread or process has gone.
  void settle() { journal_->settle(action_); }
  // Null unless the kernel enforces, and for an action of a session.
  const Enforcement::Binding& binding() const { return binding_; }

 private:
  void on_effect(const Effect& effect) override;
  void on_malformed_journal(const std::string& reason) override;
  void hear(const enforce::Event& event);
  void pass_on_earlier_effects();
  void pass_on_fold();
  const char* enforcer() const;
  Violation describe(std::uint32_t operation, const std::string& target, std::uint32_t rule,
                     const char* enforcer) const;

  Enforcement& enforcement_;
  std::shared_ptr<const Confinement> confinement_;
  Job& job_;
  Enforcement::Binding binding_;
  std::shared_ptr<void> action_binding_;  // in its place, for an action of a session
  std::uint32_t action_ = 0;              // in a session
  std::shared_ptr<JournalReader> journal_;
  // The time of the report that is being heard. Effects that came later are held back.
  Clock::time_point hearing_at_ = Clock::time_point::max();
  EffectFold fold_;
  Alarm fold_alarm_;
};

}  // namespace cordon::controller
