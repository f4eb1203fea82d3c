#pragma once

#include <functional>
#include <memory>

#include "vmm/linux/broker_client.hpp"
#include "vmm/linux/files/descriptors.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/mailbox/mailboxes.hpp"
#include "vmm/linux/processes/signals.hpp"

namespace cordon::vmm {

class Process;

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
  Registers parent_registers{};
  ThreadSignals parent_signals;
  Mailboxes::Pause pause;  // a mailbox's thread would use the parent's descriptors
};

// A connection that the egress broker has been asked for. A call that restarts must not ask for a second.
struct BrokeredConnect {
  std::weak_ptr<OpenFile> socket;
  std::uint64_t peer = 0;
  Fd stream;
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
  explicit Thread(Process& process) : process_(process) {}

  // Null on a host thread that runs no guest.
  static Thread* current();
  // Runs a guest thread on the calling host thread until it exits. `prepare` goes first.
  static void run_here(Process& process, Vcpu& vcpu, const ThreadImage& image,
                       const std::function<void(Thread&)>& prepare);
  // Starts a sibling on a new host thread, and returns its id, which it has by then stored at `id_places`.
  Outcome spawn(const ThreadImage& image, std::vector<GuestPtr<pid_t>> id_places);
  // Starts one with no vCPU on a new host thread, to serve a mailbox. False if no thread is to be had.
  static bool start_server(Process& process, std::function<void(Thread&)> serve);

  Process& process() { return process_; }
  Vcpu& vcpu() { return *vcpu_; }
  pid_t id() const { return id_; }
  ProcessState& state();
  Result<FileRef> file(GuestFd fd) { return state().descriptors.get(fd); }
  // Gives the guest the descriptor that a host call returned.
  Outcome adopt(const Outcome& opened, bool close_on_exec) {
    return state().descriptors.add(make_file(TRY(own(opened))), close_on_exec);
  }
  ThreadImage image() { return {vcpu_->save(), signals_, id_to_clear_}; }
  BrokerClient& broker() { return broker_; }
  BrokeredConnect& restarted_connect() { return restarted_connect_; }

  ThreadSignals& signals() { return signals_; }
  // For the host's handler: keeps a signal until the run loop can deliver it.
  void catch_signal(const siginfo_t& info);
  bool has_caught_signal() const;
  // Whether a call with this outcome will be made again. A kick is no reason for the guest to see EINTR.
  bool restarts(const Outcome& outcome) const {
    return outcome.error() == kRestart || (outcome.error() == EINTR && !has_caught_signal());
  }

  // Null unless the thread is running the child of a vfork.
  PendingChild* pending_child() { return pending_child_.get(); }
  std::unique_ptr<PendingChild> swap_pending_child(std::unique_ptr<PendingChild> child) {
    return std::exchange(pending_child_, std::move(child));
  }

  // Empty unless the last call was a refused execve.
  const std::string& refused_program() const { return refused_program_; }
  void note_refused_program(const std::string& path) { refused_program_ = path; }

  void clear_id_at_exit(GuestPtr<pid_t> place) { id_to_clear_ = place; }
  // Ends it with no word to the guest, whose memory is about to be replaced or saved.
  void abandon() {
    id_to_clear_ = {};
    finish();
  }
  void finish() { finished_ = true; }
  bool finished() const { return finished_; }
  // For a handler that has set the registers itself.
  void keep_registers() { keep_registers_ = true; }
  // Has the guest report its source line, once the call in progress has returned.
  void ask_for_line() { line_wanted_ = true; }
  // In the child of a fork, whose VM is a new one.
  void leave_vcpu();
  void move_to(Vcpu& vcpu);
  // A server cannot tell whose call it is making. Where that matters, as it does for any report, the call
  // gives kRestart, and is made again by the guest's own thread.
  bool is_server() const { return is_server_; }
  bool has_vcpu() const { return vcpu_ != nullptr; }

 private:
  void start_tick();
  void run();
  void handle_interruptions();
  void make_syscall(const VcpuExit& exit, Mailboxes::Clock::duration in_guest);
  void report_line();

  Process& process_;
  Vcpu* vcpu_ = nullptr;
  pid_t id_ = ::gettid();
  ThreadSignals signals_;
  std::array<siginfo_t, 3> caught_{};  // any one signal, and the two that the host never blocks
  GuestPtr<pid_t> id_to_clear_;
  std::unique_ptr<PendingChild> pending_child_;
  std::string refused_program_;
  BrokerClient broker_;
  BrokeredConnect restarted_connect_;
  int tick_timer_ = -1;
  bool is_server_ = false;
  bool finished_ = false;
  bool keep_registers_ = false;
  bool line_wanted_ = false;
};

}  // namespace cordon::vmm
