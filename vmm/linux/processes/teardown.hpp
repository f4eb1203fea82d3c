// Ending a process without making its parent wait for its VM.
//
// Linux sleeps for tens of milliseconds as it destroys a VM, and does so in the last task to use the VM's
// address space. So an exiting process leaves a task behind that shares that space, and nothing else.
#pragma once

#include <array>
#include <atomic>

#include "vmm/linux/processes/task_places.hpp"

namespace cordon::vmm {

// The tasks that are destroying VMs, in memory that the cell's processes share.
class Teardowns {
 public:
  // For a process's only running thread, once its guest's memory is unmapped.
  [[noreturn]] void exit(int code);

  // Such a task would become the child of a subreaper, which must see none but the guest's own.
  std::atomic<bool> has_subreaper;

 private:
  std::array<TaskPlace, 16> tasks_;
};

}  // namespace cordon::vmm
