#pragma once

#include <functional>
#include <memory>

#include "vmm/linux/files/descriptors.hpp"
#include "vmm/linux/files/prepared_answers.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/signals.hpp"

namespace cordon::vmm {

// What a new process gets a copy of.
struct ProcessState {
  DescriptorTable descriptors;
  FileRef working_directory;  // null for Start::working_directory
  SignalActions actions{};
};

// The child of a vfork, until it calls execve. It runs on its parent's thread and memory, as under Linux, and
// gets a host process only then, when there is no memory to copy.
struct PendingChild {
  ProcessState state;
  bool new_session = false;
  bool new_group = false;
  kvm_regs parent_registers{};
  ThreadSignals parent_signals;
  PreparedAnswers::Pause pause;  // an offer names a descriptor of the parent's
};

// All that a guest thread needs to start, or to start again in a clone of a template.
struct ThreadImage {
  CpuState cpu;
  ThreadSignals signals;
  GuestPtr<pid_t> id_to_clear;
};

// A guest thread: a host thread with a vCPU.
class Thread {
 public:
  // One with no vCPU, which can make only the calls that need none.
  Thread() = default;

  // Null on a host thread that runs no guest.
  static Thread* current();
  // Runs a guest thread on the calling host thread until it exits. `prepare` goes first.
  static void run_here(Vcpu& vcpu, const ThreadImage& image, const std::function<void(Thread&)>& prepare);
  // Starts one on a new host thread, and returns its id, which it has by then stored at `id_places`.
  static Outcome spawn(const ThreadImage& image, std::vector<GuestPtr<pid_t>> id_places);

  Vcpu& vcpu() { return *vcpu_; }
  pid_t id() const { return id_; }
  ProcessState& state();
  Result<FileRef> file(GuestFd fd) { return state().descriptors.get(fd); }
  // Gives the guest the descriptor that a host call returned.
  Outcome adopt(const Outcome& opened, bool close_on_exec) {
    return state().descriptors.add(make_file(TRY(own(opened))), close_on_exec);
  }
  ThreadImage image() { return {vcpu_->save(), signals, id_to_clear}; }

  void finish() { finished_ = true; }
  bool finished() const { return finished_; }
  // For a handler that has set the registers itself.
  void keep_registers() { keep_registers_ = true; }
  // Has the guest report its source line, once the call in progress has returned.
  void ask_for_line() { line_wanted_ = true; }
  // In the child of a fork, whose VM is a new one.
  void leave_vcpu();
  void move_to(Vcpu& vcpu);
  bool has_vcpu() const { return vcpu_ != nullptr; }

  ThreadSignals signals;
  std::optional<SignalSet> mask_to_restore;  // while a call waits under a mask of its own
  std::array<siginfo_t, 3> caught{};         // by the host's handler, and not yet delivered
  GuestPtr<pid_t> id_to_clear;
  std::unique_ptr<PendingChild> pending_child;
  std::uint64_t orders_followed = 0;
  std::string refused_program;  // if the last call was a refused execve
  Fd lane;
  bool awaits_reply = false;  // its request is sent, so a restarted hypercall only waits
  std::string reply;          // to the last hypercall, if it did not fit the guest's buffer

 private:
  explicit Thread(Vcpu& vcpu) : vcpu_(&vcpu) {}
  void start_tick();
  void run();
  void attend();
  void make_syscall();
  void report_line();
  bool has_caught_signal() const;

  Vcpu* vcpu_ = nullptr;
  pid_t id_ = ::gettid();
  int tick_timer_ = -1;
  bool finished_ = false;
  bool keep_registers_ = false;
  bool line_wanted_ = false;
};

}  // namespace cordon::vmm
