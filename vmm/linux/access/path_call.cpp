#include "vmm/linux/access/path_call.hpp"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "vmm/channel/socket.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/init_service.hpp"
#include "vmm/linux/processes/process.hpp"

namespace cordon::vmm {
namespace {

// A PathCall on its way to process 1.
struct RelayRequest {
  Fd reply, target, source;
  std::string target_name, source_name;
  std::int64_t number = 0;
  std::int32_t flags = 0, umask = 0;
  std::uint64_t mode_or_size = 0;
  CORDON_FIELDS(reply, target, source, target_name, source_name, number, flags, umask, mode_or_size)
};

struct RelayReply {
  std::int32_t error = 0;
  Fd opened;
  CORDON_FIELDS(error, opened)
};

int relay_socket = -1;  // this process's end
int guests_relay_socket = -1;
std::atomic<int> changed_umask = -1;  // until the guest sets one, it has that of process 1

// Opening a FIFO waits for its other end.
bool may_block(const PathCall& call) {
  return call.number == SYS_openat && !(call.flags & (O_PATH | O_NONBLOCK | O_EXCL));
}

Outcome open_at(int folder, const char* name, const PathCall& call) {
  return may_block(call) ? blocking_host_call(SYS_openat, folder, name, call.flags, call.mode_or_size)
                         : host_call(SYS_openat, folder, name, call.flags, call.mode_or_size);
}

Outcome perform(const PathCall& call) {
  const auto& [number, target, source, flags, mode_or_size] = call;
  const std::string pinned = target.name.empty() ? pinned_path(target.fd) : "";
  const char* const name = pinned.empty() ? target.name.c_str() : pinned.c_str();
  switch (number) {
    case SYS_openat:
      return open_at(target.fd, name, call);
    case SYS_mkdirat:
    case SYS_mknodat:
      return host_call(number, target.fd, name, mode_or_size, 0);
    case SYS_symlinkat:
      return host_call(number, source.name.c_str(), target.fd, name);
    case SYS_unlinkat:
      return host_call(number, target.fd, name, flags);
    case SYS_linkat:
      if (source.name.empty())
        return host_call(number, AT_FDCWD, pinned_path(source.fd).c_str(), target.fd, name,
                         AT_SYMLINK_FOLLOW);
      [[fallthrough]];
    case SYS_renameat2:
      return host_call(number, source.fd, source.name.c_str(), target.fd, name, flags);
    case SYS_truncate:
      return host_call(number, name, mode_or_size);
    default:
      return Errno{ENOSYS};
  }
}

Outcome relay(const PathCall& call) try {
  auto [near, far] = socket_pair(SOCK_SEQPACKET);
  send_message(relay_socket,
               RelayRequest{std::move(far), duplicate(call.target.fd),
                            call.source.fd < 0 ? Fd() : duplicate(call.source.fd), call.target.name,
                            call.source.name, call.number, call.flags, changed_umask, call.mode_or_size});
  TRY(host_call(SYS_kill, 1, SIGIO));
  // An open that is given up can be made again. Any other call must be seen to its end.
  pollfd answered{near.get(), POLLIN, 0};
  if (may_block(call) && !blocking_host_call(SYS_ppoll, &answered, 1, nullptr, nullptr))
    return Errno{kRestart};
  const std::optional<RelayReply> reply = await_message<RelayReply>(near.get());
  if (!reply || reply->error) return Errno{reply ? reply->error : EIO};
  return reply->opened ? host_call(SYS_fcntl, reply->opened.get(), F_DUPFD_CLOEXEC, 0) : 0;
} catch (const Error&) {
  return Errno{EIO};
}

// Ends this process once the caller has stopped waiting for it.
void die_with_caller(const Fd& reply) {
  sigset_t none{};
  ::signal(SIGIO, SIG_DFL);
  check(::sigprocmask(SIG_SETMASK, &none, nullptr), "unblock signals");
  check(::fcntl(reply.get(), F_SETOWN, ::getpid()), "watch a caller");
  check(::fcntl(reply.get(), F_SETFL, O_ASYNC), "watch a caller");
  char nothing = 0;
  if (::recv(reply.get(), &nothing, 1, MSG_DONTWAIT) == 0) ::_exit(0);
}

[[noreturn]] void answer(const RelayRequest& request, const std::vector<Root>& roots) try {
  // A name under /proc/self/fd must reach nothing that the caller did not hold.
  close_all_except(
      {request.reply.get(), request.target.get(), request.source.get(), cell.private_root.get()});
  die_with_caller(request.reply);
  Landlock landlock;
  landlock.complete(cell.private_root.get(), roots);
  landlock.bind_thread();
  if (request.umask >= 0) ::umask(request.umask);
  const Outcome outcome = perform({request.number,
                                   {request.target.get(), request.target_name},
                                   {request.source.get(), request.source_name},
                                   request.flags,
                                   request.mode_or_size});
  const bool opened = outcome && request.number == SYS_openat;
  send_message(request.reply.get(),
               RelayReply{outcome.error(), opened ? Fd(static_cast<int>(*outcome)) : Fd()});
  ::_exit(0);
} catch (const Error&) {
  ::_exit(1);
}

void take_requests(int) {
  constexpr std::size_t kLargestMessage = 64 << 20;
  static std::optional<std::vector<Root>> roots;
  const int interrupted_errno = errno;
  for (Packet packet;
       receive_packet(relay_socket, MSG_DONTWAIT, kLargestMessage, packet) == Reception::kReceived;
       packet = {}) {
    if (!roots) {
      roots = Decoder::decode<std::vector<Root>>(packet.bytes);
      continue;
    }
    const auto request = Decoder::decode<RelayRequest>(packet.bytes, std::move(packet.fds));
    if (::fork() == 0) answer(request, *roots);
  }
  errno = interrupted_errno;
}

}  // namespace

Outcome make_path_call(const PathCall& call) {
  // Most opens are of this kind, and looking up /proc/self/fd would double their cost.
  const bool reopens = call.number == SYS_openat && call.target.name.empty();
  const Outcome outcome =
      reopens ? open_at(process.descriptor_links.get(), std::to_string(call.target.fd).c_str(), call)
              : perform(call);
  const bool may_be_landlock = outcome.error() == EACCES || outcome.error() == EXDEV;
  return may_be_landlock && !cell.start.kernel_enforces && cell.landlock.is_stale() ? relay(call) : outcome;
}

Fd open_relay() {
  auto [near, far] = socket_pair(SOCK_SEQPACKET);
  guests_relay_socket = relay_socket = cell.held.emplace_back(std::move(near)).get();
  return std::move(far);
}

void serve_relay(Fd requests) {
  relay_socket = cell.held.emplace_back(std::move(requests)).get();
  handle_alone(SIGIO, take_requests);
  ::kill(1, SIGIO);  // one that came before the handler was dropped
}

void leave_relay() {
  std::erase_if(cell.held, [](const Fd& fd) { return fd.get() == relay_socket; });
  relay_socket = guests_relay_socket;
}

// A session's commands keep the bound that its interpreter set.
void bound_relay(const std::vector<Root>& roots) {
  if (::getpid() == kFirstGuestPid) send_message(relay_socket, roots);
}

void note_umask(mode_t mask) { changed_umask = static_cast<int>(mask & 0777); }

}  // namespace cordon::vmm
