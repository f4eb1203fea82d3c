#include "vmm/channel/socket.hpp"

#include <fcntl.h>
#include <sys/socket.h>

namespace cordon::vmm {
namespace {

// The socket carries a form byte and then the packet, unless that is too large and travels as a last
// descriptor.
enum Form : char { kInline, kInFile };
constexpr std::size_t kMaxInline = 32 << 10;
constexpr std::size_t kMaxFds = 128;

struct Control {
  alignas(cmsghdr) char bytes[CMSG_SPACE(kMaxFds * sizeof(int))];
};

std::string read_packet_file(const Fd& file, std::size_t size_limit) {
  // Only a file in memory has seals, and reading one cannot block.
  check(::fcntl(file.get(), F_GET_SEALS), "accept a large message");
  const auto size = static_cast<std::size_t>(check(::lseek(file.get(), 0, SEEK_END), "size a large message"));
  if (size > size_limit) throw Error("a message from a cell is too large");
  std::string bytes(size, '\0');
  bytes.resize(check(::pread(file.get(), bytes.data(), size, 0), "read a large message"));
  return bytes;
}

}  // namespace

std::pair<Fd, Fd> socket_pair(int type) {
  int ends[2];
  check(::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends), "create a socket pair");
  return {Fd(ends[0]), Fd(ends[1])};
}

void send_packet(int socket, Packet packet) {
  Form form = kInline;
  if (packet.bytes.size() > kMaxInline) {
    form = kInFile;
    packet.fds.push_back(sealed_memory_file("cordon-message", packet.bytes));
    packet.bytes.clear();
  }
  if (packet.fds.size() > kMaxFds) throw Error("a message carries too many descriptors");

  iovec parts[] = {{&form, 1}, {packet.bytes.data(), packet.bytes.size()}};
  Control control{};
  msghdr message{.msg_iov = parts, .msg_iovlen = 2};
  if (!packet.fds.empty()) {
    const std::size_t size = packet.fds.size() * sizeof(int);
    message.msg_control = control.bytes;
    message.msg_controllen = CMSG_SPACE(size);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    auto* numbers = reinterpret_cast<int*>(CMSG_DATA(header));
    for (const Fd& fd : packet.fds) *numbers++ = fd.get();
  }
  check(TEMP_FAILURE_RETRY(::sendmsg(socket, &message, MSG_NOSIGNAL)), "send on a cell's channel");
}

Reception receive_packet(int socket, int flags, std::size_t size_limit, Packet& packet) {
  char bytes[1 + kMaxInline];
  iovec part{bytes, sizeof bytes};
  Control control;
  msghdr message;
  const auto receive = [&] {
    message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    // A peer that closes with messages unread causes one ECONNRESET, ahead of what it had sent.
    ssize_t size = 0;
    do {
      size = ::recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
    } while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    return size;
  };
  ssize_t size = receive();
  // Linux looks at the queue and then at the peer, so it misses a last message that is sent in between.
  if (size == 0) size = receive();
  if (size < 0 && errno == EAGAIN) return Reception::kNothingYet;
  check(size, "receive on a cell's channel");

  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header; header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_type != SCM_RIGHTS) continue;
    const auto* numbers = reinterpret_cast<const int*>(CMSG_DATA(header));
    for (std::size_t i = 0; i < (header->cmsg_len - CMSG_LEN(0)) / sizeof(int); ++i) {
      packet.fds.emplace_back(numbers[i]);
    }
  }
  if (size == 0) return Reception::kClosed;
  if (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) {
    throw Error("a message on a cell's channel was cut short; the open-file limit may be too low");
  }
  if (bytes[0] == kInFile && !packet.fds.empty()) {
    packet.bytes = read_packet_file(packet.fds.back(), size_limit);
    packet.fds.pop_back();
  } else {
    packet.bytes.assign(bytes + 1, size - 1);
  }
  return Reception::kReceived;
}

}  // namespace cordon::vmm
