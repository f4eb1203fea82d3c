#include "vmm/cell/loopback_keeper.hpp"

#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/error.hpp"
#include "bpf/matcher.h"
#include "vmm/channel/socket.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/sockets/loopback_messages.hpp"

namespace cordon::vmm {
namespace {

void enter_new_network() {
  check(::unshare(CLONE_NEWNET), "create a network namespace");
  const Fd socket(check(::socket(AF_INET, SOCK_DGRAM, 0), "create a socket"));
  ifreq loopback{};
  std::strcpy(loopback.ifr_name, "lo");
  loopback.ifr_flags = IFF_UP;
  check(::ioctl(socket.get(), SIOCSIFFLAGS, &loopback), "bring up a private loopback");
  // No port here is anybody else's. Where /proc/sys is read-only, those below 1024 stay closed.
  if (const Fd lowest{::open("/proc/sys/net/ipv4/ip_unprivileged_port_start", O_WRONLY)})
    write_all(lowest.get(), "0", "the lowest port");
}

// The keeper reads what a cell sends, so it keeps no way to open, signal or connect to anything.
void restrict_keeper() {
  scmp_filter_ctx filter = ::seccomp_init(SCMP_ACT_ERRNO(EPERM));
  bool built = filter != nullptr;
  for (const int call : {SYS_poll, SYS_recvmsg, SYS_sendmsg, SYS_read, SYS_lseek, SYS_close, SYS_brk,
                         SYS_mmap, SYS_munmap, SYS_exit_group})
    built = built && ::seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0) == 0;
  for (const unsigned family : {AF_INET, AF_INET6}) {
    const scmp_arg_cmp is_family{0, SCMP_CMP_EQ, family, 0};
    built = built && ::seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SYS_socket, 1, &is_family) == 0;
  }
  if (!built || ::seccomp_load(filter) < 0) throw Error("cannot restrict a loopback's keeper");
}

LoopbackReply answer_request(const LoopbackRequest& request, const SocketTables& host,
                             const SocketTables& own) {
  if (request.question == LoopbackQuestion::kHostHasName)
    return {.found = host.has_abstract_name(request.name)};
  if (request.question == LoopbackQuestion::kNewSocket) {
    if (!cordon_may_create_socket(request.family, request.type, 0)) return {.error = EINVAL};
    Fd socket(::socket(request.family, request.type, 0));
    return {.error = socket ? 0 : errno, .socket = std::move(socket)};
  }
  in6_addr address{};
  request.name.copy(reinterpret_cast<char*>(&address), sizeof address);
  const SocketTables& tables = request.question == LoopbackQuestion::kHostListens ? host : own;
  return {.found = tables.has_listener(request.type, address, request.port)};
}

// If this ends early, the cell's requests fail, and it is left with what the policy grants.
[[noreturn]] void keep_loopback(const Fd& requests, const Fd& init, const Identity& identity) try {
  constexpr std::size_t kLargestRequest = 1024;
  close_all_except({requests.get(), init.get()});
  const SocketTables host;
  enter_new_network();
  const SocketTables own;
  drop_privileges(identity);
  restrict_keeper();

  pollfd sources[] = {{init.get(), POLLIN, 0}, {requests.get(), POLLIN, 0}};
  while (check(TEMP_FAILURE_RETRY(::poll(sources, 2, -1)), "wait for a cell") && !sources[0].revents) {
    Packet packet;
    if (receive_packet(requests.get(), MSG_DONTWAIT, kLargestRequest, packet) != Reception::kReceived) break;
    const auto request = Decoder::decode<LoopbackRequest>(packet.bytes, std::move(packet.fds));
    try {
      send_message(request.reply.get(), answer_request(request, host, own));
    } catch (const Error&) {
      // The process that asked has been killed.
      continue;
    }
  }
  ::_exit(0);
} catch (const std::exception&) {
  ::_exit(1);
}

ino_t network_of(const std::string& process) {
  struct stat status {};
  return ::stat(("/proc/" + process + "/ns/net").c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

LoopbackKeeper::LoopbackKeeper(Fd requests, const Fd& init, int cgroup, const Identity& identity)
    : pid_(fork_into_namespaces(cgroup, pidfd_)) {
  if (pid_ == 0) keep_loopback(requests, init, identity);
}

std::uint64_t LoopbackKeeper::unowned_bytes() {
  if (!tables_) {
    // The id of a keeper that has ended may be another's, and a new one is still in the host's network.
    pollfd ended{pidfd_.get(), POLLIN, 0};
    const std::string process = std::to_string(pid_);
    const ino_t network = network_of(process);
    if (!network || network == network_of("self") || ::poll(&ended, 1, 0) == 1) return 0;
    try {
      tables_.emplace(process);
    } catch (const Error&) {
      if (network_of(process) == network) throw;
      return 0;
    }
  }
  return tables_->unowned_bytes();
}

}  // namespace cordon::vmm
