#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace cordon::vmm {

struct Interrupt;

// Which actions of a session have had their processes killed, in memory that the cell's processes share.
class Interrupts {
 public:
  // For process 1.
  void interrupt(const Interrupt& order);
  // For a new process, which has its TaskRecord. It does not return if that action has been interrupted.
  void add_this_process(std::uint32_t action);

  std::atomic<std::uint32_t> done;  // how many of the controller's have been carried out

 private:
  std::array<std::atomic<std::uint32_t>, 256> latest_;  // by the action's number
};

}  // namespace cordon::vmm
