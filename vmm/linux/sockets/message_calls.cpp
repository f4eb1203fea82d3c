// Sending and receiving on sockets, descriptors included.
#include <netinet/udp.h>

#include <chrono>

#include "vmm/linux/buffers.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/sockets/interfaces.hpp"
#include "vmm/linux/sockets/loopback.hpp"
#include "vmm/linux/sockets/name_server.hpp"
#include "vmm/linux/sockets/socket_options.hpp"
#include "vmm/linux/sockets/socket_state.hpp"
#include "vmm/linux/syscall_table.hpp"
#include "vmm/linux/terminals/terminal.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

constexpr int kSendFlags =
    MSG_OOB | MSG_DONTWAIT | MSG_EOR | MSG_MORE | MSG_NOSIGNAL | MSG_CONFIRM | MSG_FASTOPEN;
constexpr int kReceiveFlags = MSG_OOB | MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT | MSG_WAITALL | MSG_NOSIGNAL |
                              MSG_CMSG_CLOEXEC | MSG_ERRQUEUE;
constexpr std::size_t kMaxControl = 2 * kPage;

struct GuestMessage {
  GuestBytes name;
  int name_size;
  GuestPtr<GuestBuffer> buffers;
  std::size_t buffer_count;
  GuestBytes control;
  std::size_t control_size;
  int flags;
};
static_assert(sizeof(GuestMessage) == sizeof(msghdr));

// An element of sendmmsg's or recvmmsg's array.
struct GuestBatchEntry {
  GuestMessage message;
  unsigned size;
};
static_assert(sizeof(GuestBatchEntry) == sizeof(mmsghdr));

using ControlKind = std::pair<int, int>;
constexpr ControlKind kRights{SOL_SOCKET, SCM_RIGHTS};
constexpr ControlKind kPlainControls[] = {{SOL_SOCKET, SCM_CREDENTIALS}, {IPPROTO_IP, IP_TOS},
                                          {IPPROTO_IP, IP_TTL},          {IPPROTO_IPV6, IPV6_TCLASS},
                                          {IPPROTO_IPV6, IPV6_HOPLIMIT}, {IPPROTO_UDP, UDP_SEGMENT}};
// These choose an interface, so they are for the private loopback alone.
constexpr ControlKind kPacketSources[] = {{IPPROTO_IP, IP_PKTINFO}, {IPPROTO_IPV6, IPV6_PKTINFO}};

// Calls `visit` with the kind and the data of each control message.
Outcome for_each_control(std::span<char> control,
                         const std::function<Outcome(ControlKind, std::span<int>)>& visit) {
  for (std::size_t at = 0; at + sizeof(cmsghdr) <= control.size();) {
    auto* header = reinterpret_cast<cmsghdr*>(&control[at]);
    if (header->cmsg_len < sizeof(cmsghdr) || header->cmsg_len > control.size() - at) return Errno{EINVAL};
    TRY(visit({header->cmsg_level, header->cmsg_type},
              {reinterpret_cast<int*>(header + 1), (header->cmsg_len - sizeof(cmsghdr)) / sizeof(int)}));
    at += CMSG_ALIGN(header->cmsg_len);
  }
  return 0;
}

Outcome send(Thread& thread, const FileRef& socket, msghdr message, GuestBytes name, int name_size, int flags,
             bool picks_source = false) {
  if (flags & ~kSendFlags) return unsupported(EOPNOTSUPP, "send flags", flags & ~kSendFlags);
  const auto transmit = [&](int host) -> Outcome {
    if (picks_source && !is_on_private_loopback(host))
      return unsupported(EINVAL, "sendmsg PKTINFO to the host");
    return blocking_host_call(SYS_sendmsg, host, &message, flags);
  };
  const auto transmit_to_own_peer = [&] {
    const auto call = [&] { return transmit(socket->fd()); };
    return faces_name_server(*socket) ? ask_name_server(thread, socket, call) : call();
  };
  if (!name || name_size == 0) return transmit_to_own_peer();
  const SocketAddress named = TRY(SocketAddress::read(name, name_size));
  TRY(turn_to(thread, socket, named));
  if (socket->brokered_peer) return transmit_to_own_peer();
  return reach_peer(thread, socket, CORDON_OP_SEND, named, [&](int host, SocketAddress peer) {
    message.msg_name = peer.get();
    message.msg_namelen = peer.size;
    return transmit(host);
  });
}

// Where the cell stands in for the sender, the kernel's word on it means nothing.
SocketAddress sender_for(const OpenFile& socket, const SocketAddress& reported) {
  if (is_netlink(socket)) return netlink_peer();
  return faces_name_server(socket) ? SocketAddress::brokered(socket.brokered_peer) : reported;
}

Outcome sys_sendto(Thread& thread, GuestFd fd, GuestBytes bytes, std::size_t size, int flags, GuestBytes name,
                   int name_size) {
  const FileRef socket = TRY(thread.file(fd));
  size = std::min<std::size_t>(size, INT_MAX);
  if (is_netlink(*socket)) return answer_netlink(thread, socket, bytes, size);
  iovec buffer{bytes.for_kernel(size), size};
  return send(thread, socket, {.msg_iov = &buffer, .msg_iovlen = 1}, name, name_size, flags);
}

Outcome sys_sendmsg(Thread& thread, GuestFd fd, GuestPtr<GuestMessage> address, int flags) {
  const FileRef socket = TRY(thread.file(fd));
  const GuestMessage guest = TRY(address.read());
  std::vector<iovec> buffers = TRY(translate_buffers(guest.buffers, guest.buffer_count, EMSGSIZE));
  if (is_netlink(*socket) && !buffers.empty()) {
    const GuestBytes request = TRY(guest.buffers.as<GuestBytes>().read());
    return answer_netlink(thread, socket, request, buffers[0].iov_len);
  }
  if (guest.control_size > kMaxControl) return Errno{ENOBUFS};
  std::vector<char> control = TRY(guest.control.read(guest.control_size));
  std::vector<FileRef> passed;
  bool picks_source = false;
  TRY(for_each_control(control, [&](ControlKind kind, std::span<int> data) -> Outcome {
    if (kind == kRights) {
      for (int& number : data) {
        const FileRef& file = passed.emplace_back(TRY(thread.file(GuestFd{number})));
        TRY(prepare_to_pass(thread, file));
        number = file->fd();
      }
    } else if (std::ranges::count(kPacketSources, kind)) {
      picks_source = true;
    } else if (!std::ranges::count(kPlainControls, kind)) {
      return unsupported(EINVAL, "sendmsg control message", static_cast<unsigned>(kind.second));
    }
    return 0;
  }));
  TRY(cell.shares->quota.admit_descriptors(passed.size()));
  const msghdr message{.msg_iov = buffers.data(),
                       .msg_iovlen = buffers.size(),
                       .msg_control = control.data(),
                       .msg_controllen = control.size()};
  return send(thread, socket, message, guest.name, guest.name_size, flags, picks_source);
}

Outcome sys_recvfrom(Thread& thread, GuestFd fd, GuestBytes bytes, std::size_t size, int flags,
                     GuestBytes name, GuestPtr<int> name_size) {
  const FileRef socket = TRY(thread.file(fd));
  if (flags & ~kReceiveFlags) return unsupported(EINVAL, "recv flags", flags & ~kReceiveFlags);
  size = std::min<std::size_t>(size, INT_MAX);
  SocketAddress peer;
  const long count = TRY(blocking_host_call(SYS_recvfrom, socket->fd(), bytes.for_kernel(size), size, flags,
                                            peer.get(), &peer.size));
  peer = sender_for(*socket, peer);
  if (name) TRY(peer.write(name, name_size));
  return count;
}

FileRef received_file(Fd host) {
  struct stat status {};
  const bool is_known = static_cast<bool>(host_call(SYS_fstat, host.get(), &status));
  if (const Result<int> family = family_of(host.get()); family && *family != AF_UNIX)
    return make_replaceable_socket(std::move(host));
  return make_file(std::move(host), {.is_private = status.st_dev == cell.private_device,
                                     .metered = !is_known || S_ISREG(status.st_mode),
                                     .is_terminal = is_own_terminal(status)});
}

Outcome sys_recvmsg(Thread& thread, GuestFd fd, GuestPtr<GuestMessage> address, int flags) {
  const FileRef socket = TRY(thread.file(fd));
  if (flags & ~kReceiveFlags) return unsupported(EINVAL, "recv flags", flags & ~kReceiveFlags);
  const GuestMessage guest = TRY(address.read());
  std::vector<iovec> buffers = TRY(translate_buffers(guest.buffers, guest.buffer_count, EMSGSIZE));
  std::vector<char> control(std::min(guest.control_size, kMaxControl));
  SocketAddress peer;
  msghdr message{peer.get(), peer.size, buffers.data(), buffers.size(), control.data(), control.size(), 0};
  const long count = TRY(blocking_host_call(SYS_recvmsg, socket->fd(), &message, flags));

  control.resize(message.msg_controllen);
  TRY(for_each_control(control, [&](ControlKind kind, std::span<int> data) -> Outcome {
    if (kind != kRights) return 0;
    for (int& number : data) {
      const Outcome added =
          thread.state().descriptors.add(received_file(Fd(number)), flags & MSG_CMSG_CLOEXEC);
      if (!added) message.msg_flags |= MSG_CTRUNC;
      number = added ? static_cast<int>(*added) : -1;
    }
    return 0;
  }));
  const auto field = [&](std::size_t offset) { return address.as<char>() + offset; };
  peer.size = message.msg_namelen;
  peer = sender_for(*socket, peer);
  if (guest.name) TRY(peer.write(guest.name, field(offsetof(GuestMessage, name_size)).as<int>()));
  TRY(guest.control.write(control.data(), control.size()));
  TRY(field(offsetof(GuestMessage, control_size)).as<std::size_t>().write(control.size()));
  TRY(field(offsetof(GuestMessage, flags)).as<int>().write(message.msg_flags));
  return count;
}

// Handles each entry in turn, for as long as `goes_on` agrees. Only the first entry's error is reported.
Outcome run_batch(GuestPtr<GuestBatchEntry> entries, unsigned count,
                  const std::function<Outcome(GuestPtr<GuestMessage>)>& handle,
                  const std::function<bool()>& goes_on) {
  long done = 0;
  while (done < std::min<long>(count, IOV_MAX) && (done == 0 || goes_on())) {
    const GuestPtr<GuestBatchEntry> entry = entries + done;
    const Outcome size = handle(entry.as<GuestMessage>());
    if (!size) return done ? done : size;
    TRY((entry.as<char>() + offsetof(GuestBatchEntry, size)).as<unsigned>().write(*size));
    ++done;
  }
  return done;
}

Outcome sys_sendmmsg(Thread& thread, GuestFd fd, GuestPtr<GuestBatchEntry> entries, unsigned count,
                     int flags) {
  TRY(type_of(TRY(thread.file(fd))->fd()));
  // As in Linux, nothing follows a message that a stream took only part of.
  bool was_whole = true;
  const auto send_one = [&](GuestPtr<GuestMessage> address) -> Outcome {
    const GuestMessage guest = TRY(address.read());
    std::size_t wanted = 0;
    for (const iovec& buffer : TRY(translate_buffers(guest.buffers, guest.buffer_count, EMSGSIZE)))
      wanted += buffer.iov_len;
    const long sent = TRY(sys_sendmsg(thread, fd, address, flags));
    was_whole = static_cast<std::size_t>(sent) == wanted;
    return sent;
  };
  return run_batch(entries, count, send_one, [&] { return was_whole; });
}

// As in Linux, the timeout is looked at only after each message.
Outcome sys_recvmmsg(Thread& thread, GuestFd fd, GuestPtr<GuestBatchEntry> entries, unsigned count, int flags,
                     GuestPtr<timespec> timeout) {
  using Clock = std::chrono::steady_clock;
  TRY(type_of(TRY(thread.file(fd))->fd()));
  const timespec given = timeout ? TRY(timeout.read()) : timespec{INT_MAX, 0};
  if (given.tv_sec < 0 || given.tv_nsec < 0 || given.tv_nsec >= std::nano::den) return Errno{EINVAL};
  const Clock::time_point deadline = Clock::now() +
                                     std::chrono::seconds(std::min<long>(given.tv_sec, INT_MAX)) +
                                     std::chrono::nanoseconds(given.tv_nsec);
  const auto receive_one = [&](GuestPtr<GuestMessage> address) {
    const int once = flags & ~MSG_WAITFORONE;
    if (flags & MSG_WAITFORONE) flags |= MSG_DONTWAIT;
    return sys_recvmsg(thread, fd, address, once);
  };
  const long received = TRY(run_batch(entries, count, receive_one, [&] { return Clock::now() < deadline; }));
  const long left = std::max(deadline - Clock::now(), Clock::duration()).count();
  TRY(timeout.write_unless_null({left / std::nano::den, left % std::nano::den}));
  return received;
}

constexpr Syscall kMessageCalls[] = {
    EMULATED(sendto),   CHECKED(sendmsg, "Descriptors, credentials, and the usual settings of a UDP packet"),
    CHECKED(recvfrom),  CHECKED(recvmsg),
    EMULATED(sendmmsg), EMULATED(recvmmsg),
};

}  // namespace

std::span<const Syscall> message_calls() { return kMessageCalls; }

}  // namespace cordon::vmm
