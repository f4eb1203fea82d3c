#include "vmm/linux/terminals/console.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <bit>
#include <chrono>
#include <mutex>
#include <thread>

#include "vmm/channel/socket.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/posix_session.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/terminals/job_control.hpp"

namespace cordon::vmm {
namespace {

std::mutex showing;
std::atomic<const ConsoleRelay*> console = nullptr;  // lasts as long as process 1

bool is_ready(const Fd& file, short events, const timespec* patience = nullptr) {
  pollfd wanted{file.get(), events, 0};
  return ::ppoll(&wanted, 1, patience, nullptr) == 1;
}

void show_output() {
  for (;;) {
    is_ready(console.load()->master, POLLIN);
    drain_console();
  }
}

void type_all(const Terminal& master, std::string_view bytes) {
  while (!bytes.empty()) {
    is_ready(console.load()->master, POLLOUT);
    if (const Outcome count = master.type(bytes)) bytes.remove_prefix(*count);
  }
}

// A terminal has no lasting end of input: each reader needs a Ctrl-D of its own. A program that reads keys
// one by one may take it for something else, so those come ever more seldom.
void type_end_of_input(const Terminal& master) {
  constexpr std::chrono::milliseconds kShortestPause{20};
  const timespec no_wait{};
  for (auto pause = kShortestPause;; std::this_thread::sleep_for(pause)) {
    const Result<termios> settings = master.settings();
    if (!settings || is_ready(console.load()->slave, POLLIN, &no_wait)) continue;
    type_all(master, std::string(1, static_cast<char>(settings->c_cc[VEOF])));
    pause = settings->c_lflag & ICANON ? kShortestPause : pause * 2;
  }
}

void type_input(Terminal master) {
  char block[4096];
  for (ssize_t count = 0; (count = ::read(console.load()->input.get(), block, sizeof block)) > 0;)
    type_all(master, {block, static_cast<std::size_t>(count)});
  type_end_of_input(master);
}

// The controller queues SIGWINCH for process 1, with the new size as its value.
void follow_resizes() {
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int, siginfo_t* request, void*) {
    const int interrupted_errno = errno;
    const auto size = std::bit_cast<TerminalSize>(request->si_value.sival_int);
    const std::optional<Terminal> master = Terminal::at(console.load()->master.get());
    if (master && request->si_code == SI_QUEUE)
      master->resize({size.rows, size.columns, 0, 0}).ignore_error();
    errno = interrupted_errno;
  };
  check(::sigaction(SIGWINCH, &action, nullptr), "let a terminal be resized");
}

}  // namespace

void attach_console(Thread& thread, TerminalSize size) {
  const char* const attempt = "give the action a terminal";
  Fd master(check(::open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC), attempt));
  const std::optional<Terminal> terminal = Terminal::at(master.get());
  if (!terminal) throw Error("cannot give the action a terminal: /dev/pts is not the cell's own");
  const int unlocked = 0;
  const winsize window{size.rows, size.columns, 0, 0};
  check(::ioctl(master.get(), TIOCSPTLCK, &unlocked), attempt);
  check(::ioctl(master.get(), TIOCSWINSZ, &window), attempt);
  const Fd slave = expect(terminal->open_slave(O_RDWR), attempt);
  expect(start_session(), attempt);
  expect(take_control(thread, *terminal), attempt);

  // Only process 1 can tell when the output is complete.
  cell.usage->has_forked = cell.usage->terminals.in_use = true;
  auto [started, starting] = socket_pair(SOCK_SEQPACKET);
  expect(ask_init(ConsoleRelay{std::move(master), duplicate(slave.get()),
                               duplicate(expect(thread.file(GuestFd{STDIN_FILENO}), attempt)->fd()),
                               duplicate(expect(thread.file(GuestFd{STDOUT_FILENO}), attempt)->fd()),
                               std::move(starting)}),
         attempt);
  if (!await_message<bool>(started.get())) throw Error("cannot relay the action's terminal");
  for (const GuestFd stream : {GuestFd{STDIN_FILENO}, GuestFd{STDOUT_FILENO}, GuestFd{STDERR_FILENO}}) {
    thread.process().output.before_replacing(stream);
    expect(thread.state().descriptors.put(stream, make_file(duplicate(slave.get()), {.is_terminal = true}),
                                          false),
           attempt);
  }
}

void relay_console(ConsoleRelay ends) {
  const std::optional<Terminal> master = Terminal::at(ends.master.get());
  if (console || !master) return;
  const Fd started = std::move(ends.started);
  console = new ConsoleRelay(std::move(ends));
  follow_resizes();
  std::thread(show_output).detach();
  std::thread(type_input, *master).detach();
  send_message(started.get(), true);
}

void drain_console() {
  const ConsoleRelay* ends = console;
  if (!ends) return;
  const std::lock_guard lock(showing);
  char block[4096];
  for (ssize_t count = 0; (count = ::read(ends->master.get(), block, sizeof block)) > 0;) {
    // A pipe takes this much whole.
    TEMP_FAILURE_RETRY(::write(ends->output.get(), block, count));
  }
}

}  // namespace cordon::vmm
