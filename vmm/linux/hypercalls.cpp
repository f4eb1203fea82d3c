// The calls of guest/abi.h, by which the Python runner talks to its cell. Any guest may make them.
#include <sys/socket.h>

#include "vmm/channel/socket.hpp"
#include "vmm/linux/access/decision.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/private_files.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/processes/startup.hpp"
#include "vmm/linux/processes/template.hpp"
#include "vmm/linux/syscall_table.hpp"

namespace cordon::vmm {
namespace {

Outcome fetch_reply(Thread& thread, GuestBytes buffer, std::size_t capacity) {
  const std::size_t size = thread.reply.size();
  if (size <= capacity) TRY(buffer.write(std::exchange(thread.reply, {}).data(), size));
  return size;
}

Outcome attach(Thread&, GuestAddress line_reporter) {
  const long ring = TRY(process.output.attach(process.memory));
  process.line_reporter = line_reporter;
  return ring;
}

Outcome save(Thread& thread) { return cell.start.saves_template() ? save_template(thread) : Errno{EPERM}; }

// A script that the guest may read keeps its own path, so that it finds its neighbours.
std::string script_path(Thread& thread, const std::string& filename) {
  if (!filename.starts_with('/')) return kActionScript;
  const Result<Location> script =
      resolve(thread, GuestFd::kWorkingDirectory, filename, CORDON_OP_READ, Follow::kAlways);
  const bool readable =
      script && (*script).kind == Location::kOther && decide_file(CORDON_OP_READ, *script).allowed();
  return readable ? filename : kActionScript;
}

// The fields are separated by zero bytes. The code goes last, since it may hold some.
Outcome next_action(Thread& thread, GuestBytes buffer, std::size_t capacity) {
  if (cell.started) return Errno{EPERM};
  begin_action(thread);
  const Code& code = std::get<Code>(cell.start.task);
  std::string& reply = thread.reply;
  reply = std::to_string(code.argv.size()) + '\0' + code.filename + '\0' +
          script_path(thread, code.filename) + '\0' + code.screen + '\0';
  for (const std::string& argument : code.argv) reply += argument + '\0';
  reply += code.source;
  return fetch_reply(thread, buffer, capacity);
}

Outcome send_request(int lane, GuestBytes request, std::uint32_t size) {
  iovec parts[] = {{&size, sizeof size}, {request.for_kernel(size), size}};
  for (iovec* part = parts; part != std::end(parts);) {
    const msghdr message{.msg_iov = part, .msg_iovlen = static_cast<std::size_t>(std::end(parts) - part)};
    const Outcome sent = host_call(SYS_sendmsg, lane, &message, MSG_NOSIGNAL);
    std::size_t left = sent.error() == EINTR ? 0 : TRY(sent);
    for (; part != std::end(parts) && left >= part->iov_len; ++part) left -= part->iov_len;
    if (left) *part = {static_cast<char*>(part->iov_base) + left, part->iov_len - left};
  }
  return 0;
}

// A signal must not cut an exchange short: the tool would run, and its answer be lost. But a tool may take
// long, and another thread's exit or fork needs this one's attention, so the wait ends in a restart.
Outcome exchange(Thread& thread, GuestBytes request, std::uint32_t size) {
  const int lane = thread.lane.get();
  if (!std::exchange(thread.awaits_reply, false)) TRY(send_request(lane, request, size));

  std::string& reply = thread.reply;
  std::uint32_t reply_size = 0;
  reply.resize(kPage);
  for (std::size_t have = 0; have < sizeof reply_size + reply_size;) {
    const Outcome received = have == 0 ? blocking_host_call(SYS_read, lane, reply.data(), reply.size())
                                       : host_call(SYS_read, lane, &reply[have], reply.size() - have);
    thread.awaits_reply = have == 0 && (received.error() == EINTR || received.error() == kRestart);
    if (thread.awaits_reply) return Errno{kRestart};
    if (received.error() == EINTR) continue;
    if (TRY(received) == 0) return Errno{EPIPE};
    have += *received;
    if (have < sizeof reply_size) continue;
    std::memcpy(&reply_size, reply.data(), sizeof reply_size);
    reply.resize(sizeof reply_size + reply_size);
  }
  reply.erase(0, sizeof reply_size);
  return 0;
}

Outcome request(Thread& thread, GuestBytes buffer, std::size_t capacity, GuestBytes message,
                std::size_t size) {
  if (!cell.started) return Errno{EPERM};
  if (size > UINT32_MAX) return Errno{EMSGSIZE};
  if (!thread.lane) {
    auto [near, far] = socket_pair(SOCK_STREAM);
    cell.send(Lane{std::move(far)});
    thread.lane = std::move(near);
  }
  const Outcome exchanged = exchange(thread, message, size);
  if (!exchanged && !thread.awaits_reply) thread.lane.reset();
  TRY(exchanged);
  return fetch_reply(thread, buffer, capacity);
}

Outcome report_line(Thread&, std::uint32_t line) {
  if (cell.started) cell.send(Line{line});
  return 0;
}

// An open file may have data in a buffer that only a full shutdown of the interpreter would write.
Outcome finish(Thread& thread, int code, int only_ask) {
  const std::vector<GuestFd> open = thread.state().descriptors.numbers();
  if (!open.empty() && open.back() > GuestFd{STDERR_FILENO}) return Errno{EBUSY};
  return only_ask ? 0 : process.exit(thread, code);
}

constexpr Syscall kHypercalls[] = {
    {CORDON_CALL_ATTACH, "attach", typed<attach>},
    {CORDON_CALL_SAVE_TEMPLATE, "save_template", typed<save>},
    {CORDON_CALL_NEXT_ACTION, "next_action", typed<next_action>},
    {CORDON_CALL_REQUEST, "request", typed<request>},
    {CORDON_CALL_FETCH_REPLY, "fetch_reply", typed<fetch_reply>},
    {CORDON_CALL_REPORT_LINE, "report_line", typed<report_line>},
    {CORDON_CALL_FINISH, "finish", typed<finish>},
};

}  // namespace

std::span<const Syscall> hypercalls() { return kHypercalls; }

}  // namespace cordon::vmm
