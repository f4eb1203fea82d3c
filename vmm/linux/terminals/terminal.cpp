#include "vmm/linux/terminals/terminal.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/terminals/job_control.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

struct TerminalRequest {
  unsigned number;
  bool takes_pointer;
  bool needs_foreground = false;
};

// Left out above all: TIOCSTI, and TIOCSETD, which reaches the kernel's other line disciplines.
constexpr TerminalRequest kTerminalRequests[] = {
    {TCGETS, true},        {TCGETS2, true},       {TCSETS, true, true},   {TCSETSW, true, true},
    {TCSETSF, true, true}, {TCSETS2, true, true}, {TCSETSW2, true, true}, {TCSETSF2, true, true},
    {TCFLSH, false, true}, {TCXONC, false, true}, {TCSBRK, false, true},  {TCSBRKP, false, true},
    {TIOCGWINSZ, true},    {TIOCOUTQ, true},      {TIOCGETD, true},       {TIOCGPTN, true},
    {TIOCSPTLCK, true},    {TIOCGPTLCK, true},    {TIOCPKT, true},        {TIOCGPKT, true},
    {TIOCEXCL, false},     {TIOCNXCL, false},     {TIOCGEXCL, true},
};

// What programs ask to tell a serial line or a console from a pseudo-terminal.
constexpr unsigned kRequestsForHardware[] = {TIOCMGET, TIOCMSET, TIOCMBIS, TIOCMBIC, TIOCGSERIAL, TIOCLINUX};

int signal_for_key(const termios& settings, unsigned char key) {
  if (!(settings.c_lflag & ISIG) || key == _POSIX_VDISABLE) return 0;
  if (key == settings.c_cc[VINTR]) return SIGINT;
  if (key == settings.c_cc[VQUIT]) return SIGQUIT;
  return key == settings.c_cc[VSUSP] ? SIGTSTP : 0;
}

// The bytes up to and including the first key that sends a signal.
struct Keystrokes {
  Keystrokes(const termios& settings, std::string_view bytes, bool literal) : next_is_literal(literal) {
    const bool quotes = (settings.c_lflag & ICANON) && (settings.c_lflag & IEXTEN);
    while (size < bytes.size() && !signal) {
      const auto key = static_cast<unsigned char>(bytes[size++]);
      if (std::exchange(next_is_literal, false)) continue;
      signal = signal_for_key(settings, key);
      next_is_literal = quotes && key != _POSIX_VDISABLE && key == settings.c_cc[VLNEXT];
    }
  }

  std::size_t size = 0;
  int signal = 0;
  bool next_is_literal;
};

// Linux echoes such a key and empties the queues a moment after the write. Polling the slave waits for that,
// which would otherwise wipe out what a handler prints.
void await_line_discipline(const Terminal& master) {
  const Result<Fd> slave = master.open_slave(O_RDONLY | O_NONBLOCK);
  pollfd input{slave ? slave->get() : -1, POLLIN, 0};
  timespec no_wait{};
  host_call(SYS_ppoll, &input, 1, &no_wait, nullptr, 0).ignore_error();
}

Outcome open_peer(Thread& thread, const Terminal& terminal, int flags) {
  const FileRef slave = make_file(TRY(terminal.open_slave(flags & (O_ACCMODE | O_NONBLOCK))));
  note_opened_terminal(thread, *slave, flags);
  return thread.state().descriptors.add(slave, flags & O_CLOEXEC);
}

}  // namespace

bool is_own_terminal(const struct stat& status) {
  return S_ISCHR(status.st_mode) && status.st_dev == cell.terminal_device;
}

std::optional<Terminal> Terminal::at(int fd) {
  struct stat status {};
  if (!host_call(SYS_fstat, fd, &status) || !is_own_terminal(status)) return std::nullopt;
  Terminal terminal{fd, minor(status.st_rdev), status.st_rdev == makedev(5, 2)};
  if (terminal.is_master && !host_call(SYS_ioctl, fd, TIOCGPTN, &terminal.number)) return std::nullopt;
  return terminal.number < kMostTerminals ? std::optional(terminal) : std::nullopt;
}

TerminalState& Terminal::state() const { return cell.usage->terminals.states[number]; }

Result<termios> Terminal::settings() const {
  termios current{};
  TRY(host_call(SYS_ioctl, fd, TCGETS, &current));
  return current;
}

Result<Fd> Terminal::open_slave(int flags) const {
  return own(host_call(SYS_ioctl, fd, TIOCGPTPEER, flags | O_NOCTTY | O_CLOEXEC));
}

Outcome Terminal::resize(const winsize& size) const {
  winsize old{};
  TRY(host_call(SYS_ioctl, fd, TIOCGWINSZ, &old));
  TRY(host_call(SYS_ioctl, fd, TIOCSWINSZ, &size));
  if (std::memcmp(&old, &size, sizeof old) != 0) signal_foreground(state(), SIGWINCH);
  return 0;
}

Outcome Terminal::type(std::string_view bytes) const {
  long typed = 0;
  do {
    const termios current = TRY(settings());
    const Keystrokes keys(current, bytes, state().next_is_literal);
    const Outcome count = blocking_host_call(SYS_write, fd, std::to_address(bytes.begin()), keys.size);
    if (!count) return typed ? typed : count;
    typed += *count;
    const Keystrokes taken(current, bytes.substr(0, *count), state().next_is_literal);
    state().next_is_literal = taken.next_is_literal;
    if (taken.signal && state().session != 0) {
      await_line_discipline(*this);
      signal_foreground(state(), taken.signal);
    }
    if (taken.size < keys.size) break;
    bytes.remove_prefix(taken.size);
  } while (!bytes.empty());
  return typed;
}

void note_opened_terminal(Thread& thread, OpenFile& file, int flags) {
  const std::optional<Terminal> terminal = Terminal::at(file.fd());
  if (!terminal) return;
  file.traits.is_terminal = true;
  cell.usage->terminals.in_use = true;
  if (!terminal->is_master && !(flags & O_NOCTTY) && (flags & O_ACCMODE) != O_WRONLY)
    take_control(thread, *terminal).ignore_error();
}

Outcome read_terminal(Thread& thread, const OpenFile& file, const std::function<Outcome()>& read) {
  const std::optional<Terminal> terminal = Terminal::at(file.fd());
  TaskRecord* task = this_task();
  if (!terminal || !task) return read();
  // Set before the check, so that a change of the foreground at any later time restarts the call.
  task->reads_terminal = !terminal->is_master;
  const Outcome admitted = require_foreground(thread, *terminal, SIGTTIN);
  const Outcome outcome = admitted ? read() : admitted;
  task->reads_terminal = false;
  return outcome;
}

Outcome write_terminal(Thread& thread, const OpenFile& file, std::span<const GuestBuffer> buffers) {
  constexpr std::size_t kLongestWrite = 16 << 20;
  const std::optional<Terminal> terminal = Terminal::at(file.fd());
  if (!terminal) return Errno{EIO};
  std::string bytes;
  for (const GuestBuffer& buffer : buffers) {
    const std::vector<char> part =
        TRY(buffer.start.read(std::min(buffer.size, kLongestWrite - bytes.size())));
    bytes.append(part.begin(), part.end());
  }
  if (terminal->is_master) return terminal->type(bytes);
  if (TRY(terminal->settings()).c_lflag & TOSTOP) TRY(require_foreground(thread, *terminal, SIGTTOU));
  return blocking_host_call(SYS_write, file.fd(), bytes.data(), bytes.size());
}

Outcome control_terminal(Thread& thread, const Terminal& terminal, unsigned request, unsigned long argument) {
  switch (request) {
    case TIOCSCTTY:
      return take_control(thread, terminal);
    case TIOCNOTTY:
      return give_up_control(terminal);
    case TIOCGPGRP:
    case TIOCGSID:
      if (!terminal.is_master && !is_controlling(terminal)) return Errno{ENOTTY};
      if (request == TIOCGSID && terminal.state().session == 0) return Errno{ENOTTY};
      return GuestPtr<pid_t>{argument}.write(request == TIOCGSID ? terminal.state().session
                                                                 : terminal.state().foreground);
    case TIOCSPGRP:
      return set_foreground(thread, terminal, TRY(GuestPtr<pid_t>{argument}.read()));
    case TIOCSWINSZ:
      return terminal.resize(TRY(GuestPtr<winsize>{argument}.read()));
    case TIOCGPTPEER:
      return open_peer(thread, terminal, static_cast<int>(argument));
    default:
      break;
  }
  const auto* known = std::ranges::find(kTerminalRequests, request, &TerminalRequest::number);
  if (known == std::end(kTerminalRequests)) {
    const bool linux_has_it = _IOC_TYPE(request) == 'T' && !std::ranges::count(kRequestsForHardware, request);
    return linux_has_it ? unsupported(ENOTTY, "ioctl", request) : Errno{ENOTTY};
  }
  if (known->needs_foreground) TRY(require_foreground(thread, terminal, SIGTTOU));
  if (!known->takes_pointer) return blocking_host_call(SYS_ioctl, terminal.fd, request, argument);
  return blocking_host_call(SYS_ioctl, terminal.fd, request, GuestPtr<termios2>{argument}.for_kernel());
}

std::vector<unsigned> terminal_ioctls() {
  std::vector<unsigned> numbers{TIOCSWINSZ, TIOCGPTPEER};
  for (const TerminalRequest& request : kTerminalRequests) numbers.push_back(request.number);
  return numbers;
}

}  // namespace cordon::vmm
