// An action's pseudo-terminals are Linux's, from a devpts of its own, and so are line editing, echo and
// buffering. No request reaches any other terminal.
#pragma once

#include <asm/termbits.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <optional>
#include <span>
#include <string_view>

#include "vmm/linux/buffers.hpp"
#include "vmm/linux/processes/thread.hpp"
#include "vmm/linux/terminals/terminal_table.hpp"

namespace cordon::vmm {

// One end of one of the action's terminals. It borrows the descriptor.
struct Terminal {
  // Nothing if the host descriptor is anything else.
  static std::optional<Terminal> at(int fd);

  TerminalState& state() const;
  Result<termios> settings() const;
  Result<Fd> open_slave(int flags) const;
  Outcome resize(const winsize& size) const;
  // Writes to the master, and sends the signals that the bytes stand for. The count may be short.
  Outcome type(std::string_view bytes) const;

  int fd;
  unsigned number;
  bool is_master;
};

bool is_own_terminal(const struct stat& status);

// After an open, by which a session's leader may gain a controlling terminal.
void note_opened_terminal(Thread& thread, OpenFile& file, int flags);

Outcome read_terminal(Thread& thread, const OpenFile& file, const std::function<Outcome()>& read);
Outcome write_terminal(Thread& thread, const OpenFile& file, std::span<const GuestBuffer> buffers);
Outcome control_terminal(Thread& thread, const Terminal& terminal, unsigned request, unsigned long argument);

// The requests that these make of the host.
std::vector<unsigned> terminal_ioctls();

}  // namespace cordon::vmm
