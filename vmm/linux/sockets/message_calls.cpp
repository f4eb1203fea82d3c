// Sending and receiving on sockets, descriptors included.
#include "vmm/linux/buffers.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/sockets/socket_address.hpp"
#include "vmm/linux/syscall_table.hpp"

namespace cordon::vmm {
namespace {

constexpr int kSendFlags =
    MSG_OOB | MSG_DONTWAIT | MSG_EOR | MSG_MORE | MSG_NOSIGNAL | MSG_CONFIRM | MSG_FASTOPEN;
constexpr int kReceiveFlags =
    MSG_OOB | MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT | MSG_WAITALL | MSG_NOSIGNAL | MSG_CMSG_CLOEXEC;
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

// Calls `visit` on each descriptor number in the control data, which may hold nothing else.
Outcome for_each_descriptor(std::span<char> control, const std::function<Outcome(int&)>& visit) {
  for (std::size_t at = 0; at + sizeof(cmsghdr) <= control.size();) {
    auto* header = reinterpret_cast<cmsghdr*>(&control[at]);
    if (header->cmsg_len < sizeof(cmsghdr) || header->cmsg_len > control.size() - at) return Errno{EINVAL};
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) return Errno{EINVAL};
    const std::span numbers(reinterpret_cast<int*>(header + 1),
                            (header->cmsg_len - sizeof(cmsghdr)) / sizeof(int));
    for (int& number : numbers) TRY(visit(number));
    at += CMSG_ALIGN(header->cmsg_len);
  }
  return 0;
}

Outcome send(Thread& thread, const OpenFile& socket, msghdr message, GuestBytes name, int name_size,
             int flags) {
  if (flags & ~kSendFlags) return Errno{EOPNOTSUPP};
  const auto transmit = [&] { return blocking_host_call(SYS_sendmsg, socket.fd(), &message, flags); };
  if (!name || name_size == 0 || socket.brokered_peer) return transmit();
  return reach_peer(thread, CORDON_OP_SEND, TRY(SocketAddress::read(name, name_size)),
                    [&](SocketAddress peer) {
                      message.msg_name = peer.get();
                      message.msg_namelen = peer.size;
                      return transmit();
                    });
}

Outcome sys_sendto(Thread& thread, GuestFd fd, GuestBytes bytes, std::size_t size, int flags, GuestBytes name,
                   int name_size) {
  size = std::min<std::size_t>(size, INT_MAX);
  iovec buffer{bytes.for_kernel(size), size};
  return send(thread, *TRY(thread.file(fd)), {.msg_iov = &buffer, .msg_iovlen = 1}, name, name_size, flags);
}

Outcome sys_sendmsg(Thread& thread, GuestFd fd, GuestPtr<GuestMessage> address, int flags) {
  const FileRef socket = TRY(thread.file(fd));
  const GuestMessage guest = TRY(address.read());
  std::vector<iovec> buffers = TRY(translate_buffers(guest.buffers, guest.buffer_count, EMSGSIZE));
  if (guest.control_size > kMaxControl) return Errno{ENOBUFS};
  std::vector<char> control = TRY(guest.control.read(guest.control_size));
  std::vector<FileRef> passed;
  TRY(for_each_descriptor(control, [&](int& number) -> Outcome {
    passed.push_back(TRY(thread.file(GuestFd{number})));
    passed.back()->may_read_ahead = false;
    return number = passed.back()->fd();
  }));
  TRY(cell.shares->quota.admit_descriptors(passed.size()));
  const msghdr message{.msg_iov = buffers.data(),
                       .msg_iovlen = buffers.size(),
                       .msg_control = control.data(),
                       .msg_controllen = control.size()};
  return send(thread, *socket, message, guest.name, guest.name_size, flags);
}

Outcome sys_recvfrom(Thread& thread, GuestFd fd, GuestBytes bytes, std::size_t size, int flags,
                     GuestBytes name, GuestPtr<int> name_size) {
  const FileRef socket = TRY(thread.file(fd));
  if (flags & ~kReceiveFlags) return Errno{EINVAL};
  size = std::min<std::size_t>(size, INT_MAX);
  SocketAddress peer;
  const long count = TRY(blocking_host_call(SYS_recvfrom, socket->fd(), bytes.for_kernel(size), size, flags,
                                            peer.get(), &peer.size));
  if (name) TRY(peer.write(name, name_size));
  if (!(flags & MSG_PEEK)) thread.process().answers.after_read(fd, socket, size, count);
  return count;
}

FileRef received_file(Fd host) {
  struct stat status {};
  const bool is_known = static_cast<bool>(host_call(SYS_fstat, host.get(), &status));
  return make_file(std::move(host), {.is_private = status.st_dev == cell.private_device,
                                     .metered = !is_known || S_ISREG(status.st_mode)});
}

Outcome sys_recvmsg(Thread& thread, GuestFd fd, GuestPtr<GuestMessage> address, int flags) {
  const FileRef socket = TRY(thread.file(fd));
  if (flags & ~kReceiveFlags) return Errno{EINVAL};
  const GuestMessage guest = TRY(address.read());
  std::vector<iovec> buffers = TRY(translate_buffers(guest.buffers, guest.buffer_count, EMSGSIZE));
  std::vector<char> control(std::min(guest.control_size, kMaxControl));
  SocketAddress peer;
  msghdr message{peer.get(), peer.size, buffers.data(), buffers.size(), control.data(), control.size(), 0};
  const long count = TRY(blocking_host_call(SYS_recvmsg, socket->fd(), &message, flags));

  control.resize(message.msg_controllen);
  TRY(for_each_descriptor(control, [&](int& number) -> Outcome {
    const Outcome added = thread.state().descriptors.add(received_file(Fd(number)), flags & MSG_CMSG_CLOEXEC);
    if (!added) message.msg_flags |= MSG_CTRUNC;
    return number = added ? *added : -1;
  }));
  const auto field = [&](std::size_t offset) { return address.as<char>() + offset; };
  peer.size = message.msg_namelen;
  if (guest.name) TRY(peer.write(guest.name, field(offsetof(GuestMessage, name_size)).as<int>()));
  TRY(guest.control.write(control.data(), control.size()));
  TRY(field(offsetof(GuestMessage, control_size)).as<std::size_t>().write(control.size()));
  TRY(field(offsetof(GuestMessage, flags)).as<int>().write(message.msg_flags));
  return count;
}

constexpr Syscall kMessageCalls[] = {
    EMULATED(sendto),           CHECKED(sendmsg, "The only control message is `SCM_RIGHTS`"),
    CHECKED(recvfrom),          CHECKED(recvmsg),
    DECLINED(sendmmsg, ENOSYS), DECLINED(recvmmsg, ENOSYS),
};

}  // namespace

std::span<const Syscall> message_calls() { return kMessageCalls; }

}  // namespace cordon::vmm
