#include "userspace/controller/cell_labels.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <mutex>
#include <tuple>
#include <utility>

namespace cordon::controller {
namespace {

using SharedState = std::pair<Fd, std::shared_ptr<vmm::SharedLabels>>;

// One that has never been used is made whenever another is done with, so that no caller waits for it.
std::mutex spare_mutex;  // a connection's thread may be the last to hold a CellLabels
SharedState spare_state;

SharedState new_shared_state() {
  constexpr std::string_view kAttempt = "share the labels with a cell";
  Fd file(check(::memfd_create("cordon-labels", MFD_CLOEXEC | MFD_ALLOW_SEALING), kAttempt));
  check(::ftruncate(file.get(), sizeof(vmm::SharedLabels)), kAttempt);
  // A cell that shrank the file would kill the controller with SIGBUS.
  check(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), kAttempt);
  void* memory =
      ::mmap(nullptr, sizeof(vmm::SharedLabels), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) throw_errno(kAttempt);
  ::madvise(memory, sizeof(cordon_label_state), MADV_POPULATE_WRITE);
  const auto unmap = [](vmm::SharedLabels* start) { ::munmap(start, sizeof *start); };
  return {std::move(file),
          std::shared_ptr<vmm::SharedLabels>(static_cast<vmm::SharedLabels*>(memory), unmap)};
}

}  // namespace

CellLabels::CellLabels(Enforcement& enforcement, std::shared_ptr<const Confinement> confinement)
    : confinement_(std::move(confinement)), board_{compiled().tables(), &own_state_} {
  if (!rules().is_in_tables()) return;
  if (confinement_->kernel_policy) {
    in_kernel_ = enforcement.new_labels();
    board_.state = in_kernel_->state;
    return;
  }
  const std::lock_guard lock(spare_mutex);
  std::tie(file_, shared_) = spare_state.first ? std::exchange(spare_state, {}) : new_shared_state();
  board_.state = &shared_->state;
  board_.locks = file_.get();
}

CellLabels::~CellLabels() {
  try {
    const std::lock_guard lock(spare_mutex);
    if (file_ && !spare_state.first) spare_state = new_shared_state();
  } catch (const Error&) {  // the next action meets the same fault, and reports it
  }
}

}  // namespace cordon::controller
