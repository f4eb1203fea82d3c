#pragma once

#include <sys/resource.h>

#include <set>

#include "vmm/linux/files/output_ring.hpp"
#include "vmm/linux/mailbox/hot_sites.hpp"
#include "vmm/linux/memory/address_space.hpp"
#include "vmm/linux/process_lock.hpp"
#include "vmm/linux/processes/spare_threads.hpp"
#include "vmm/linux/processes/thread.hpp"
#include "vmm/linux/time/clock.hpp"

namespace cordon::vmm {

// What /proc shows of the program.
struct ProgramIdentity {
  std::string path;
  std::string command_line;  // each argument ends in a zero byte
  std::string environment;   // likewise
  std::string name;          // of the file that was asked for, which may be a script or a link
  CORDON_FIELDS(path, command_line, environment, name)
};

// A guest process: a host process with a VM. ProcessLock guards its members.
class Process {
 public:
  Process();

  // Makes the VM on first use. Null if it can have no more vCPUs.
  Vcpu* acquire_vcpu();
  // Finds the address of a failed access. The first touch of a memory slot is no fault, and becomes an
  // interruption.
  VcpuExit explain(Vcpu& vcpu, VcpuExit exit);

  void join(Thread& thread);
  // A new thread owes an order only if its creator does.
  void inherit_orders(Thread& thread, Thread& creator);
  // The process ends with its last thread.
  void leave(Thread& thread);
  // For a host thread whose guest thread has left.
  void release_vcpu(Vcpu& vcpu);
  std::vector<pid_t> thread_ids() const;
  std::size_t thread_count() const { return threads_.size(); }

  // Has every other thread run `task` between two of its instructions, and waits for that. kRestart if
  // another thread's order came first.
  Outcome order_others(Thread& self, std::function<void(Thread&)> task);
  Outcome end_others(Thread& self);
  bool has_order_for(const Thread& thread);
  void follow_order(Thread& thread);

  // Returns only with kRestart.
  Outcome exit(Thread& self, int code);

  // In the child of a fork: forgets the parent's threads and VM, and closes all that is not the child's.
  void become_child(Thread& thread, std::vector<int> kept);

  rlim_t limit(int resource) const { return limits[resource].rlim_cur; }

  AddressSpace memory;
  ProcessState state;
  GuestClock clock;
  OutputRing output;
  Mailboxes mailboxes{*this};
  HotSites hot_sites{*this};
  SpareThreads spare_threads;
  Fd descriptor_links;  // the host's /proc/self/fd, which is slow to look up
  GuestAddress line_reporter = 0;
  ProgramIdentity program;
  std::array<rlimit, RLIM_NLIMITS> limits;
  std::set<int> timers;
  std::set<std::string> dependencies;  // host paths consulted so far, while making a template
  int exit_code = 0;                   // for when the last thread exits by itself

 private:
  // A live thread, and how far it has come with the orders.
  struct Member {
    Thread* thread;
    std::uint64_t orders_followed = 0;
  };

  std::uint64_t& orders_followed(const Thread& thread);
  bool all_have_followed() const;

  Vm* vm_ = nullptr;
  std::vector<Member> threads_;
  std::function<void(Thread&)> order_;
  std::uint64_t orders_given_ = 0;
  std::atomic<std::uint32_t> progress_ = 0;
};

// For code that has no thread at hand. The rest goes through Thread::process.
inline Process process;

}  // namespace cordon::vmm
