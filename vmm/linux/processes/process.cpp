#include "vmm/linux/processes/process.hpp"

#include "base/error.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/sessions/attribution.hpp"

namespace cordon::vmm {

Process::Process() {
  limits.fill({RLIM_INFINITY, RLIM_INFINITY});
  limits[RLIMIT_NOFILE] = {1024, 4096};
  limits[RLIMIT_STACK] = {AddressSpace::kStackSize, AddressSpace::kStackSize};
  limits[RLIMIT_CORE] = limits[RLIMIT_MEMLOCK] = limits[RLIMIT_NICE] = limits[RLIMIT_RTPRIO] = {0, 0};
}

Vcpu* Process::acquire_vcpu() {
  const ProcessLock lock;
  if (!vm_) {
    descriptor_links =
        Fd(check(::open("/proc/self/fd", O_PATH | O_DIRECTORY), "open the cell's /proc/self/fd"));
    vm_ = new Vm(*cell.kvm, memory.zones().system_area);
    // Nearly every program touches these at once, and would leave the guest to have each shown.
    for (const GuestAddress zone : {memory.zones().break_start, memory.zones().mappings}) vm_->expose(zone);
  }
  return vm_->acquire_vcpu();
}

VcpuExit Process::explain(Vcpu& vcpu, VcpuExit exit) {
  if (exit.kind == VcpuExit::kSyscall) return exit;
  const ProcessLock lock;
  if (exit.kind == VcpuExit::kBadAccess) exit = vm_->find_bad_access(vcpu);
  const bool first_touch = exit.is_missing_page() && memory.is_mapped(exit.address, 1);
  return first_touch && vm_->expose(exit.address) ? VcpuExit{VcpuExit::kInterrupted} : exit;
}

void Process::join(Thread& thread) {
  const ProcessLock lock;
  threads_.push_back({&thread});
}

void Process::inherit_orders(Thread& thread, Thread& creator) {
  const ProcessLock lock;
  orders_followed(thread) = orders_followed(creator);
  ++progress_;
  progress_.notify_all();
}

std::uint64_t& Process::orders_followed(const Thread& thread) {
  return std::ranges::find(threads_, &thread, &Member::thread)->orders_followed;
}

void Process::leave(Thread& thread) {
  const ProcessLock lock;
  std::erase_if(threads_, [&](const Member& member) { return member.thread == &thread; });
  if (threads_.empty()) ::_exit(exit_code);
  ++progress_;
  progress_.notify_all();
}

void Process::release_vcpu(Vcpu& vcpu) {
  const ProcessLock lock;
  // A host thread that was started before the action would have missed its confinement.
  if (!cell.started || order_ || !spare_threads.add(vcpu)) vm_->release_vcpu(vcpu);
}

std::vector<pid_t> Process::thread_ids() const {
  const ProcessLock lock;
  std::vector<pid_t> ids;
  ids.reserve(threads_.size());
  for (const Member& member : threads_) ids.push_back(member.thread->id());
  return ids;
}

Outcome Process::order_others(Thread& self, std::function<void(Thread&)> task) {
  {
    const ProcessLock lock;
    if (threads_.size() == 1) return 0;
    if (order_) return Errno{kRestart};
    order_ = std::move(task);
    orders_followed(self) = ++orders_given_;
    for (const Member& other : threads_) {
      if (other.thread != &self) kick(other.thread->id());
    }
  }
  for (std::uint32_t seen = progress_; !all_have_followed(); seen = progress_) progress_.wait(seen);
  const ProcessLock lock;
  order_ = nullptr;
  return 0;
}

bool Process::all_have_followed() const {
  const ProcessLock lock;
  return std::ranges::all_of(threads_,
                             [&](const Member& member) { return member.orders_followed == orders_given_; });
}

bool Process::has_order_for(const Thread& thread) {
  const ProcessLock lock;
  return orders_followed(thread) != orders_given_;
}

void Process::follow_order(Thread& thread) {
  const ProcessLock lock;
  if (!has_order_for(thread)) return;
  order_(thread);
  // A thread that was told to finish has followed only once it has left.
  if (thread.finished()) return;
  orders_followed(thread) = orders_given_;
  ++progress_;
  progress_.notify_all();
}

Outcome Process::end_others(Thread& self) { return order_others(self, &Thread::abandon); }

Outcome Process::exit(Thread& self, int code) {
  // The pending child of a vfork, which ends at once.
  if (!vm_) ::_exit(code);
  TRY(end_others(self));
  mailboxes.stop();
  output.drain();
  if (::getpid() != kFirstGuestPid || cell.usage->has_forked) {
    // Its parent must find its memory free and its files released.
    memory.clear();
    cell.usage->teardowns.exit(code);
  }
  // With no other process to wait for, the result need not wait for this one at all.
  cell.usage->exit_reported = true;
  cell.send(Exited{.code = code & 0xff});
  while (true) ::pause();
}

void Process::become_child(Thread& thread, std::vector<int> kept) {
  if (const auto pending = thread.swap_pending_child(nullptr)) {
    // The parent's table goes, and the descriptors that only it held close with it.
    state = std::move(pending->state);
    mirror_actions(state.actions);
  }
  descriptor_links.reset();
  inherit_action(state.descriptors);
  std::ranges::copy(cell.descriptors(), std::back_inserter(kept));
  state.descriptors.take_over(kept);
  if (FileRef& folder = state.working_directory) {
    folder = make_file(std::move(folder->host), folder->traits);
    kept.push_back(folder->fd());
  }
  close_all_except(std::move(kept));

  vm_ = nullptr;
  threads_ = {{&thread, orders_given_}};
  order_ = nullptr;
  timers.clear();
  clock.after_fork();
  output.after_fork();
  mailboxes.after_fork();
  spare_threads.after_fork();
}

}  // namespace cordon::vmm
