#include "vmm/linux/access/effects.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "vmm/channel/journal.hpp"
#include "vmm/channel/socket.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/process_lock.hpp"
#include "vmm/linux/sessions/attribution.hpp"
#include "vmm/linux/sockets/socket_state.hpp"

namespace cordon::vmm {
namespace {

constexpr std::string_view kZeroByte("\0", 1);

Journal* journal = nullptr;

using JournalText = std::initializer_list<std::string_view>;

void send_entry(const Turn* turn, JournalHeader header, JournalText text) {
  header.time = std::chrono::steady_clock::now();
  JournalEntry entry{{reinterpret_cast<const char*>(&header), sizeof header}};
  for (const std::string_view piece : text) entry.bytes += piece;
  send_message((turn ? turn->channel : cell.channel).get(), CellMessage(std::move(entry)));
}

// Returns whether it went by message. That waits for the controller, which so sets the pace of a flood.
bool write_entry(const Turn* turn, const JournalHeader& header, JournalText text, bool by_message = false) {
  if (by_message || !journal->append(header, text)) {
    send_entry(turn, header, text);
    return true;
  }
  if (journal->should_wake_reader()) send_entry(turn, {.step = JournalHeader::kWake}, {});
  return false;
}

// In the ring, an end could overtake a beginning that went by message.
void write_end(const Turn* turn, BegunCall call, int error) {
  write_entry(turn, {.call = call.number, .step = JournalHeader::kEnd, .error = error}, {},
              call.went_by_message);
}

// The peer has acknowledged the SYN, whatever has become of the connection since.
bool was_connected(int socket) {
  struct {
    tcp_info known_to_libc;
    std::uint64_t pacing_rate, max_pacing_rate, bytes_acked;
  } info{};
  static_assert(sizeof(tcp_info) == 104);
  socklen_t size = sizeof info;
  return host_call(SYS_getsockopt, socket, IPPROTO_TCP, TCP_INFO, &info, &size) && info.bytes_acked > 0;
}

}  // namespace

Fd open_journal() {
  Fd file = Journal::create();
  journal = Journal::map(file);
  return file;
}

std::optional<Effect> Effect::begin(const Decision& decision) {
  Effect effect;
  effect.turn_ = current_turn;
  if (const Thread* thread = Thread::current(); thread && thread->is_server() && runs_many_actions()) {
    effect.turn_ = only_turn_in_guest();
    if (!effect.turn_) return std::nullopt;
  }
  if (decision.operation == CORDON_OP_CONNECT && decision.socket->traits.socket) {
    effect.connecting_ = decision.socket;
    // Calling again is one way to ask how it went.
    const ProcessLock lock;
    effect.call_ = std::exchange(decision.socket->traits.socket->pending_connect.call_, {});
    if (effect.call_.number) return effect;
  }
  effect.call_.number = journal->new_call();
  effect.call_.went_by_message =
      write_entry(effect.turn_.get(),
                  {.action = effect.turn_ ? effect.turn_->action : current_action(),
                   .call = effect.call_.number,
                   .step = JournalHeader::kBegin,
                   .operation = static_cast<std::uint16_t>(decision.operation)},
                  {decision.target, decision.new_target.empty() ? "" : kZeroByte, decision.new_target});
  return effect;
}

void Effect::end(const Outcome& outcome) {
  const int error = outcome.error();
  const bool was_interrupted = error == kRestart || error == EINTR;
  if (connecting_ && (error == EINPROGRESS || error == EALREADY || was_interrupted)) {
    PendingConnect& pending = connecting_->traits.socket->pending_connect;
    {
      const ProcessLock lock;
      pending.call_ = call_;
      pending.socket_ = connecting_->fd();
    }
    return pending.settle(0);
  }
  const bool is_void = was_interrupted || error == CORDON_REFUSED;
  write_end(turn_.get(), call_, is_void ? JournalHeader::kVoid : error);
}

void note_program_start(const std::vector<std::string>& paths, const std::vector<std::string>& argv) {
  std::string arguments;
  for (const std::string& argument : argv) arguments.append(kZeroByte).append(argument);
  for (const std::string& path : paths) {
    write_entry(current_turn.get(), {.action = current_action(), .operation = CORDON_OP_EXEC},
                {path, &path == &paths.back() ? std::string_view(arguments) : ""});
  }
}

bool PendingConnect::is_open() const {
  const ProcessLock lock;
  return call_.number != 0;
}

void PendingConnect::settle(int error) {
  BegunCall call;
  {
    const ProcessLock lock;
    if (!call_.number) return;
    if (was_connected(socket_)) {
      error = 0;
    } else if (!error) {
      return;
    }
    call = std::exchange(call_, {});
  }
  write_end(current_turn.get(), call, error);
}

}  // namespace cordon::vmm
