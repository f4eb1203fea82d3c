// A socket belongs to one network, and only its bind or connect shows which the guest wants: the host's, the
// private loopback or the egress broker. So the cell replaces the host socket then, in such a way that the
// guest's options, duplicates, epoll sets and other processes all follow.
#pragma once

#include <sys/epoll.h>

#include <map>

#include "vmm/linux/access/effects.hpp"
#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {

// Shared by the duplicates of a socket that may be replaced. ProcessLock guards it.
struct SocketState {
  // By the host descriptors of the epoll set and of the socket.
  std::map<std::pair<int, int>, epoll_event> watches;
  // Once a fork has shared the socket: a queue that holds its latest replacement, which every holder peeks
  // at.
  Fd replacements_in, replacements_out;
  // While it faces the name server: the other end of its pair.
  Fd name_servers_end;
  PendingConnect pending_connect;

  // It has a name that the guest has not seen, and that may therefore still change.
  std::atomic<bool> name_is_provisional = false;
  std::atomic<bool> has_chosen_port = false;
  std::atomic<bool> is_netlink = false, has_asked_for_links = false;
};

FileRef make_replaceable_socket(Fd host);
Result<std::pair<Fd, Fd>> datagram_pair();
inline bool is_netlink(const OpenFile& file) { return file.traits.socket && file.traits.socket->is_netlink; }

// Whether it is neither listening nor part of a TCP connection.
bool is_idle_socket(int socket);

// `brokered_peer` is as in OpenFile.
Outcome replace_socket(Thread& thread, const FileRef& socket, const Fd& replacement,
                       std::uint64_t brokered_peer = 0);

// Before a fork gives the socket to another process.
Outcome share_replacements(OpenFile& socket);
// Before each use: takes on a replacement that another process has made.
Outcome follow_replacement(OpenFile& socket);

Outcome sys_epoll_ctl(Thread& thread, GuestFd set, int operation, GuestFd fd, GuestPtr<epoll_event> event);

}  // namespace cordon::vmm
