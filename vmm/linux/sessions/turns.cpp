#include "vmm/linux/sessions/turns.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>

#include "vmm/channel/session_messages.hpp"
#include "vmm/channel/socket.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/standard_input.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/sessions/attribution.hpp"

namespace cordon::vmm {
namespace {

// Only the interpreter's main thread uses these.
bool is_in_turn = false;
bool had_first_turn = false;
std::shared_ptr<Turn> coming_turn;
std::optional<TurnStart> coming_start;

bool takes_turns(const Thread& thread) {
  return thread.id() == kFirstGuestPid && cell.started && std::holds_alternative<Turns>(cell.start.task);
}

// Empty once the controller has closed the channel.
template <typename Message>
Result<std::optional<Message>> await_interruptibly(const Fd& channel) {
  pollfd arrival{channel.get(), POLLIN, 0};
  if (!blocking_host_call(SYS_ppoll, &arrival, 1, nullptr, nullptr)) return Errno{kRestart};
  return await_message<Message>(channel.get());
}

std::shared_ptr<Turn> prepare_turn(Join join) {
  // A SIGINT that was meant for the last turn must come before this one.
  while (cell.usage->interrupts.done < join.interrupts) ::sched_yield();
  check(::dup3(join.output.get(), cell.standard_output.get(), O_CLOEXEC), "redirect the output ring");
  check(::dup3(join.errors.get(), cell.standard_error.get(), O_CLOEXEC), "redirect the output ring");
  auto turn = std::make_shared<Turn>();
  turn->action = join.action;
  turn->channel = std::move(join.channel);
  for (int number = 0; Fd * stream : {&join.input, &join.output, &join.errors}) {
    turn->streams.at(number) = make_file(std::move(*stream), {.standard_stream = number});
    ++number;
  }
  return turn;
}

// One step towards the next turn. True once it may run.
Result<bool> advance_turn() {
  if (!coming_turn) {
    std::optional<Join> join = TRY(await_interruptibly<Join>(cell.channel));
    if (!join) ::_exit(0);
    coming_turn = prepare_turn(std::move(*join));
    return false;
  }
  if (!coming_start) coming_start = TRY(await_interruptibly<TurnStart>(coming_turn->channel));
  // Without one, the action was refused or cancelled.
  if (!coming_start) coming_turn.reset();
  return coming_start.has_value();
}

}  // namespace

void open_session(Thread& thread) {
  cell.usage->has_forked = true;  // process 1 may, from now on
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (Result<FileRef> file = thread.file(GuestFd{number})) (*file)->traits.standard_stream = number;
  }
  // `pkill python` is meant for a server, and must not cost the session its state.
  ProgramIdentity shown = thread.process().program;
  shown.name = "cordon-session";
  shown.command_line = shown.name + '\0';
  publish_program(shown);
  cell.send(Opened{});
}

Result<Start> await_turn(Thread& thread) {
  if (!takes_turns(thread) || is_in_turn) return Errno{EPERM};
  if (current_turn) act_for(nullptr);
  while (!TRY(advance_turn())) {
  }
  // The threads of preloaded modules count as the first turn's.
  if (!had_first_turn) {
    TRY(thread.process().order_others(thread, [](Thread&) { act_for(coming_turn); }));
    had_first_turn = true;
  }
  is_in_turn = true;
  auto [start, deadline] = *std::exchange(coming_start, std::nullopt);
  cell.usage->turn_deadline.begin(coming_turn->action, deadline);
  if (Fd input = take_standard_input(start))
    coming_turn->streams[STDIN_FILENO] = make_file(std::move(input), {.standard_stream = STDIN_FILENO});
  thread.broker() = {};
  act_for(std::exchange(coming_turn, nullptr));
  return std::move(start);
}

Outcome end_turn(Thread& thread, int code) {
  if (!takes_turns(thread) || !is_in_turn) return Errno{EPERM};
  is_in_turn = false;
  // That is how the controller knows of any action that was ended for its timeout.
  if (cell.usage->turn_deadline.end()) code = -SIGKILL;
  cell.send(code < 0 ? Exited{.signal = -(code % NSIG)} : Exited{.code = code & 0xff});
  // The controller is often woken on this core, and must not wait while the interpreter tidies up.
  ::sched_yield();
  thread.broker() = {};
  return current_turn->used_input.load();
}

}  // namespace cordon::vmm
