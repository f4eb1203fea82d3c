#include "userspace/controller/standard_streams.hpp"

#include <sys/syscall.h>

#include <bit>
#include <csignal>

namespace cordon::controller {

void choose_standard_streams(vmm::Start& start, const ActionRequest& request, bool is_fed) {
  if (request.tty) {
    start.terminal = *request.tty;
  } else if (request.stdin_file) {
    start.input = duplicate(request.stdin_file->get());
  } else {
    // Programs such as ripgrep take any pipe, even an empty one, for the data that they are to work on.
    start.input_is_null = !is_fed;
  }
}

void resize_terminal(const vmm::Jailed& jail, vmm::TerminalSize size) {
  siginfo_t request{};
  request.si_signo = SIGWINCH;
  request.si_code = SI_QUEUE;
  request.si_value.sival_int = std::bit_cast<int>(size);
  ::syscall(SYS_pidfd_send_signal, jail.init.get(), SIGWINCH, &request, 0);
}

}  // namespace cordon::controller
