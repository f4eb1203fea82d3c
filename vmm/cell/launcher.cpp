#include "vmm/cell/launcher.hpp"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <map>

#include "base/error.hpp"
#include "vmm/channel/session_messages.hpp"
#include "vmm/channel/socket.hpp"
#include "vmm/linux/access/path_call.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/startup.hpp"

namespace cordon::vmm {
namespace {

using Clock = std::chrono::steady_clock;

struct Command {
  std::uint32_t action = 0;
  Fd channel;
  Clock::time_point deadline = Clock::time_point::max();
};
using Commands = std::map<pid_t, Command>;  // by the first process

Exited exit_of(int status) {
  return WIFEXITED(status) ? Exited{.code = WEXITSTATUS(status)} : Exited{.signal = WTERMSIG(status)};
}

void tell_controller(const Fd& channel, CellMessage message) try {
  send_message(channel.get(), std::move(message));
} catch (const Error&) {
  // It gave the action up before releasing it.
  return;
}

// From here on, a command is like the one program of a cell without a template.
[[noreturn]] void become_command(Join join) {
  cell.channel = std::move(join.channel);
  cell.start.process_limit = join.process_limit;
  // So that `kill 0` spares the rest of the session.
  check(::setpgid(0, 0), "start a command's process group");
  leave_relay();
  process.output.detach();
  std::vector<int> kept = cell.descriptors();
  for (int number = 0; Fd * stream : {&join.input, &join.output, &join.errors}) {
    kept.push_back(stream->get());
    expect(process.state.descriptors.put(GuestFd{number++}, make_file(std::move(*stream)), false),
           "give the guest a standard stream");
  }
  close_all_except(std::move(kept));
  run_program(join.action);
}

void launch(Join join, Commands& commands) {
  const pid_t pid = ::fork();
  if (pid == 0) become_command(std::move(join));
  if (pid < 0) {
    tell_controller(join.channel, Failed{"cannot start a command: the session has too many processes"});
    return tell_controller(join.channel, Exited{.code = 1});
  }
  commands.emplace(pid, Command{join.action, std::move(join.channel)});
}

void obey(LauncherMessage message, Commands& commands) {
  if (auto* join = std::get_if<Join>(&message)) return launch(std::move(*join), commands);
  if (const auto* deadline = std::get_if<CommandDeadline>(&message)) {
    for (auto& [pid, command] : commands) {
      if (command.action == deadline->action) command.deadline = deadline->time;
    }
    return;
  }
  const auto& order = std::get<Interrupt>(message);
  cell.usage->turn_deadline.postpone(order.action);
  cell.usage->interrupts.interrupt(order);
  ++cell.usage->interrupts.done;
}

// The controller does this too, unless it is stopped. Returns how long the next can wait.
timespec end_overdue_actions(Commands& commands) {
  Clock::time_point next = cell.usage->turn_deadline.enforce();
  for (auto& [pid, command] : commands) {
    if (command.deadline <= Clock::now()) {
      cell.usage->interrupts.interrupt({.action = command.action});
      command.deadline = Clock::time_point::max();
    }
    next = std::min(next, command.deadline);
  }
  const std::int64_t wait = std::max(next - Clock::now(), Clock::duration()).count();
  return {wait / std::nano::den, wait % std::nano::den};
}

}  // namespace

Exited launch_until_end_of(pid_t first, Fd messages) {
  // Process 1's handlers allocate and fork, so they run only during the wait.
  sigset_t everything{}, children{}, before{};
  ::sigfillset(&everything);
  ::sigaddset(&children, SIGCHLD);
  check(::sigprocmask(SIG_SETMASK, &everything, &before), "block signals");
  const Fd deaths(
      check(::signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC), "watch the guest's processes"));

  Commands commands;
  while (true) {
    int status = 0;
    while (const pid_t ended = check(::waitpid(-1, &status, WNOHANG), "wait for the guest")) {
      if (ended == first) {
        check(::sigprocmask(SIG_SETMASK, &before, nullptr), "unblock signals");
        return exit_of(status);
      }
      const auto command = commands.extract(ended);
      if (command && !cell_is_stopping) tell_controller(command.mapped().channel, exit_of(status));
    }
    pollfd sources[] = {{deaths.get(), POLLIN, 0}, {messages.get(), POLLIN, 0}};
    const timespec timeout = end_overdue_actions(commands);
    if (::ppoll(sources, std::size(sources), &timeout, &children) <= 0) continue;
    signalfd_siginfo death{};
    if (sources[0].revents) TEMP_FAILURE_RETRY(::read(deaths.get(), &death, sizeof death));
    if (!sources[1].revents) continue;
    std::optional<LauncherMessage> message = await_message<LauncherMessage>(messages.get());
    message ? obey(std::move(*message), commands) : messages.reset();
  }
}

}  // namespace cordon::vmm
