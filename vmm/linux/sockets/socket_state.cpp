#include "vmm/linux/sockets/socket_state.hpp"

#include <netinet/tcp.h>

#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/sockets/socket_options.hpp"

namespace cordon::vmm {
namespace {

// An entry in SocketState's queue.
struct Replacement {
  Replacement() = default;
  Replacement(const Replacement&) = delete;

  struct {
    std::uint64_t cookie, brokered_peer;
  } about{};
  struct {
    std::size_t size = CMSG_LEN(sizeof(int));
    int level = SOL_SOCKET, type = SCM_RIGHTS;
    int number = -1;
  } rights;  // a cmsghdr and its data
  iovec buffer{&about, sizeof about};
  msghdr message{
      .msg_iov = &buffer, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
};

Result<std::uint64_t> cookie_of(int socket) {
  return read_option<std::uint64_t>(socket, SOL_SOCKET, SO_COOKIE);
}

Outcome put_in_place(OpenFile& socket, const Fd& replacement, std::uint64_t brokered_peer) {
  // Leaving a set fails if the guest has closed that set since.
  std::vector<std::pair<int, epoll_event>> sets;
  if (socket.traits.socket) {
    socket.traits.socket->name_is_provisional = false;
    socket.traits.socket->name_servers_end.reset();
    for (const auto& [numbers, event] : socket.traits.socket->watches) {
      if (numbers.second == socket.fd() &&
          host_call(SYS_epoll_ctl, numbers.first, EPOLL_CTL_DEL, socket.fd(), nullptr))
        sets.emplace_back(numbers.first, event);
    }
  }
  TRY(host_call(SYS_dup3, replacement.get(), socket.fd(), 0));
  socket.brokered_peer = brokered_peer;
  for (auto& [set, event] : sets) TRY(host_call(SYS_epoll_ctl, set, EPOLL_CTL_ADD, socket.fd(), &event));
  return 0;
}

Outcome announce(const SocketState& state, const Fd& replacement, std::uint64_t brokered_peer) {
  host_call(SYS_recvfrom, state.replacements_out.get(), nullptr, 0, MSG_DONTWAIT, nullptr, nullptr)
      .ignore_error();
  Replacement entry;
  entry.about = {TRY(cookie_of(replacement.get())), brokered_peer};
  entry.rights.number = replacement.get();
  return host_call(SYS_sendmsg, state.replacements_in.get(), &entry.message, MSG_DONTWAIT);
}

}  // namespace

FileRef make_replaceable_socket(Fd host) {
  return make_file(std::move(host), {.socket = std::make_shared<SocketState>()});
}

Result<std::pair<Fd, Fd>> datagram_pair() {
  int ends[2];
  TRY(host_call(SYS_socketpair, AF_UNIX, SOCK_DGRAM, 0, ends));
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

bool is_idle_socket(int socket) {
  // The state is the first byte of tcp_info.
  const Result<std::uint8_t> state = read_option<std::uint8_t>(socket, IPPROTO_TCP, TCP_INFO);
  return !state || *state == TCP_CLOSE;
}

Outcome replace_socket(Thread& thread, const FileRef& socket, const Fd& replacement,
                       std::uint64_t brokered_peer) {
  const ProcessLock lock;
  const std::shared_ptr<SocketState>& state = socket->traits.socket;
  TRY(host_call(SYS_fcntl, replacement.get(), F_SETFL, TRY(host_call(SYS_fcntl, socket->fd(), F_GETFL))));
  if (!state) return put_in_place(*socket, replacement, brokered_peer);

  copy_options(socket->fd(), replacement.get());
  TRY(put_in_place(*socket, replacement, brokered_peer));
  if (state->replacements_in) TRY(announce(*state, replacement, brokered_peer));
  const bool has_duplicates = state.use_count() > 1;
  for (const GuestFd fd : has_duplicates ? thread.state().descriptors.numbers() : std::vector<GuestFd>()) {
    const FileRef other = TRY(thread.file(fd));
    if (other != socket && other->traits.socket == state)
      TRY(put_in_place(*other, replacement, brokered_peer));
  }
  // The table and the caller hold two references. Any other may be a thread's that waits on the old socket.
  if (has_duplicates || socket.use_count() > 2) {
    for (const pid_t id : thread.process().thread_ids()) {
      if (id != thread.id()) host_call(SYS_tgkill, ::getpid(), id, kKickSignal).ignore_error();
    }
  }
  return 0;
}

Outcome share_replacements(OpenFile& socket) {
  const ProcessLock lock;
  SocketState& state = *socket.traits.socket;
  if (state.replacements_in || state.is_netlink || socket.brokered_peer || !is_idle_socket(socket.fd()))
    return 0;
  std::tie(state.replacements_in, state.replacements_out) = TRY(datagram_pair());
  return 0;
}

Outcome follow_replacement(OpenFile& socket) {
  constexpr int kLook = MSG_PEEK | MSG_DONTWAIT;
  const Fd& queue = socket.traits.socket->replacements_out;
  if (!queue) return 0;
  Replacement entry;
  if (!host_call(SYS_recvfrom, queue.get(), &entry.about, sizeof entry.about, kLook, nullptr, nullptr) ||
      entry.about.cookie == TRY(cookie_of(socket.fd())) ||
      !host_call(SYS_recvmsg, queue.get(), &entry.message, kLook))
    return 0;
  if (entry.rights.number < 0) return Errno{EMFILE};
  return put_in_place(socket, Fd(entry.rights.number), entry.about.brokered_peer);
}

Outcome sys_epoll_ctl(Thread& thread, GuestFd set, int operation, GuestFd fd, GuestPtr<epoll_event> event) {
  epoll_event wanted = operation == EPOLL_CTL_DEL ? epoll_event() : TRY(event.read());
  const FileRef set_file = TRY(thread.file(set)), file = TRY(thread.file(fd));
  const ProcessLock lock;
  TRY(host_call(SYS_epoll_ctl, set_file->fd(), operation, file->fd(), &wanted));
  if (file->traits.socket) file->traits.socket->watches[{set_file->fd(), file->fd()}] = wanted;
  return 0;
}

}  // namespace cordon::vmm
