#pragma once

#include <memory>
#include <string>
#include <vector>

#include "userspace/common/violation.hpp"
#include "userspace/controller/confinement.hpp"
#include "userspace/policy/labels.hpp"
#include "vmm/view/label_board.hpp"

namespace cordon::controller {

// The labels of one cell, which all of a session's actions share. It owns the state that the cell's enforcer
// works on, and knows what gave each label.
class CellLabels {
 public:
  // Throws Error.
  CellLabels(Enforcement& enforcement, std::shared_ptr<const Confinement> confinement);
  CellLabels(const CellLabels&) = delete;
  CellLabels& operator=(const CellLabels&) = delete;
  ~CellLabels();

  const policy::Compiled& compiled() const { return *confinement_->compiled; }
  const policy::LabelRules& rules() const { return compiled().policy->labels(); }
  // Any thread may use it.
  const vmm::LabelBoard& board() const { return board_; }
  // Null unless the cell enforces.
  const vmm::SharedLabels* shared() const { return shared_.get(); }
  // Null unless the kernel does.
  const std::shared_ptr<enforce::KernelLabels>& in_kernel() const { return in_kernel_; }

  // In the order that they came. It has those that the policy does not know too, to pass them on.
  std::vector<HeldLabel> listed;
  policy::LabelSet listed_set = 0;

 private:
  std::shared_ptr<const Confinement> confinement_;
  cordon_label_state own_state_{};  // for a policy whose labels only the brokers give and heed
  Fd file_;
  std::shared_ptr<vmm::SharedLabels> shared_;
  std::shared_ptr<enforce::KernelLabels> in_kernel_;
  vmm::LabelBoard board_;
};

}  // namespace cordon::controller
