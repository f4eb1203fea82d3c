#pragma once

#include <sys/types.h>

#include "bpf/matcher.h"
#include "vmm/channel/messages.hpp"
#include "vmm/jail/landlock.hpp"
#include "vmm/kvm/kvm.hpp"
#include "vmm/linux/cell_usage.hpp"
#include "vmm/linux/processes/shares.hpp"

namespace cordon::vmm {

// The namespace's init is process 1, so that the guest's first process gets signals as any other does.
inline constexpr pid_t kFirstGuestPid = 2;

// What every process of an action inherits. None of it changes once the action has started.
struct Cell {
  // On the channel of the action that the calling thread acts for.
  // The controller going away is the only way for this to fail, and it ends the process.
  void send(CellMessage message) const;
  // Waits for Start and takes on its policy. Landlock is then ready, but binds no thread yet.
  void await_start();
  // The descriptors that a forked process keeps besides the guest's.
  std::vector<int> descriptors() const;

  Fd channel;
  const Kvm* kvm = nullptr;
  std::vector<Fd> held;
  Fd private_root;
  dev_t private_device = 0;
  dev_t terminal_device = 0;           // of the cell's own /dev/pts; 0 if it has none
  Fd standard_output, standard_error;  // for the output ring
  Fd null_input;                       // /dev/null, opened ahead since most actions have no other input
  CellUsage* usage = nullptr;
  Shares* shares = nullptr;
  Landlock landlock;

  bool running = false;               // the action's own code has begun
  std::atomic<bool> started = false;  // nothing below may be read before this is set
  Start start;
  cordon_tables tables{};  // empty, and so refusing everything, until the start
};

inline Cell cell;

}  // namespace cordon::vmm
