#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>

namespace cordon::vmm {

// Linux counts terminals for the whole host: by default 3072 for all containers and cells, on top of the 1024
// that it keeps for the host's own users.
inline constexpr unsigned kMostTerminals = 32;

// The part of a terminal that the cell keeps, in memory that the action's processes share.
struct TerminalState {
  std::atomic<pid_t> session;  // 0 unless it is a controlling terminal
  std::atomic<pid_t> foreground;
  std::atomic<bool> next_is_literal;  // after Ctrl-V
};

struct TerminalTable {
  std::atomic<bool> in_use;
  std::array<TerminalState, kMostTerminals> states;  // by their numbers in /dev/pts
};

}  // namespace cordon::vmm
