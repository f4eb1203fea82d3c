#include "userspace/controller/cell_labels.hpp"

#include <fcntl.h>
#include <sys/mman.h>

namespace cordon::controller {

CellLabels::CellLabels(Enforcement& enforcement, std::shared_ptr<const Confinement> confinement)
    : confinement_(std::move(confinement)), board_{compiled().tables(), &own_state_} {
  if (!rules().is_in_tables()) return;
  if (confinement_->kernel_policy) {
    in_kernel_ = enforcement.new_labels();
    board_.state = in_kernel_->state;
    return;
  }
  constexpr std::string_view kAttempt = "share the labels with a cell";
  file_ = Fd(check(::memfd_create("cordon-labels", MFD_CLOEXEC | MFD_ALLOW_SEALING), kAttempt));
  check(::ftruncate(file_.get(), sizeof(vmm::SharedLabels)), kAttempt);
  // A cell that shrank the file would kill the controller with SIGBUS.
  check(::fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), kAttempt);
  void* memory =
      ::mmap(nullptr, sizeof(vmm::SharedLabels), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (memory == MAP_FAILED) throw_errno(kAttempt);
  shared_ = {static_cast<vmm::SharedLabels*>(memory),
             [](vmm::SharedLabels* start) { ::munmap(start, sizeof *start); }};
  board_.state = &shared_->state;
  board_.locks = file_.get();
}

}  // namespace cordon::controller
