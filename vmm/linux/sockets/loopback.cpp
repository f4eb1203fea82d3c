#include "vmm/linux/sockets/loopback.hpp"

#include "base/error.hpp"
#include "vmm/channel/socket.hpp"
#include "vmm/linux/access/guard.hpp"
#include "vmm/linux/access/marks.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/process_lock.hpp"
#include "vmm/linux/sockets/loopback_messages.hpp"
#include "vmm/linux/sockets/socket_options.hpp"
#include "vmm/linux/sockets/socket_state.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

int loopback_requests = -1;

LoopbackUse& loopback_use() { return cell.shares->loopback; }

Result<LoopbackReply> ask_keeper(LoopbackRequest request) {
  // A clone runs no code of the action's before its start.
  if (!cell.started) return Errno{ENETDOWN};
  try {
    auto [near, far] = socket_pair(SOCK_SEQPACKET);
    request.reply = std::move(far);
    send_message(loopback_requests, std::move(request));
    if (std::optional<LoopbackReply> reply = await_message<LoopbackReply>(near.get()))
      return reply->error ? Result<LoopbackReply>(Errno{reply->error}) : std::move(*reply);
  } catch (const Error&) {
    if (errno == EMFILE) return Errno{EMFILE};
  }
  return unsupported(ENETDOWN, "private localhost");
}

// True if there is no telling.
bool listens(LoopbackQuestion who, int type, const SocketAddress& peer) {
  const in6_addr address = peer.host();
  Result<LoopbackReply> reply =
      ask_keeper({.question = who,
                  .type = type,
                  .name = std::string(reinterpret_cast<const char*>(&address), sizeof address),
                  .port = peer.port()});
  return !reply || reply->found;
}

// The action's own server hides the host's. An ungranted port on which nobody listens is the action's too, so
// that waiting for a server is no violation.
bool is_private_peer(int type, const SocketAddress& peer, bool is_granted) {
  if (!peer.is_local()) return false;
  if (loopback_use().has_used(type, peer.port()))
    return !is_granted || listens(LoopbackQuestion::kActionListens, type, peer);
  return !is_granted && !listens(LoopbackQuestion::kHostListens, type, peer);
}

// Chromium connects a UDP socket here to learn whether IPv6 has a route, and sends nothing.
constexpr std::string_view kChromiumsProbe = "[2001:4860:4860::8888]:443";

Result<std::uint64_t> namespace_of(int socket) {
  return read_option<std::uint64_t>(socket, SOL_SOCKET, SO_NETNS_COOKIE);
}

enum class Side { kHost, kPrivate };

Side side_of(const Fd& socket) { return is_on_private_loopback(socket.get()) ? Side::kPrivate : Side::kHost; }

Result<Fd> new_socket_like(const Fd& model, Side side) {
  const int family = TRY(family_of(model.get())), type = TRY(type_of(model.get()));
  if (side == Side::kHost) return own(host_call(SYS_socket, family, type, 0));
  Fd socket =
      TRY(ask_keeper({.question = LoopbackQuestion::kNewSocket, .family = family, .type = type})).socket;
  if (!socket) return Errno{EMFILE};
  loopback_use().namespace_cookie = TRY(namespace_of(socket.get()));
  return socket;
}

// Another thread can replace a guest's socket at any moment. So whatever depends on a socket's side is
// checked and done on a descriptor of the caller's own.
Result<Fd> pin(const FileRef& socket) { return own(host_call(SYS_fcntl, socket->fd(), F_DUPFD_CLOEXEC, 0)); }

Outcome note_port(const Fd& socket) {
  loopback_use().note_use(TRY(type_of(socket.get())),
                          TRY(SocketAddress::of(socket.get(), SYS_getsockname)).port());
  return 0;
}

// Returns the socket pinned. One that listens or has a TCP connection stays where it is.
Result<Fd> move_to(Side side, Thread& thread, const FileRef& socket) {
  Fd present = TRY(pin(socket));
  if (side_of(present) == side || !is_idle_socket(present.get())) return present;
  const SocketAddress name = TRY(SocketAddress::of(present.get(), SYS_getsockname));
  if (!name.is_internet()) return present;
  Fd moved = TRY(new_socket_like(present, side));

  const ProcessLock lock;
  // Of several threads that send at once, the first moves it.
  if (Fd latest = TRY(pin(socket)); side_of(latest) == side) return latest;
  const bool was_bound = socket->traits.socket && socket->traits.socket->name_is_provisional;
  TRY(replace_socket(thread, socket, moved));
  if (was_bound && side == Side::kPrivate) {
    const SocketAddress any_port = name.with_port(0);
    TRY(host_call(SYS_bind, moved.get(), any_port.get(), any_port.size));
    TRY(note_port(moved));
  }
  return moved;
}

Outcome move_if_possible(Thread& thread, const FileRef& socket) {
  const int error = move_to(Side::kPrivate, thread, socket).error();
  return error && error != ENETDOWN ? Outcome(Errno{error}) : 0;
}

// A UDP socket takes its port when it first sends. That must be on record before anybody can reply.
Outcome note_reply_port(const Fd& socket) {
  const SocketAddress name = TRY(SocketAddress::of(socket.get(), SYS_getsockname));
  if (name.port() == 0) host_call(SYS_bind, socket.get(), name.get(), name.size).ignore_error();
  return note_port(socket);
}

// A UDP socket with a chosen port or a peer would lose it by moving, so another socket sends in its place.
Result<Fd> socket_for(Side side, Thread& thread, const FileRef& socket, cordon_operation operation) {
  Fd present = TRY(pin(socket));
  if (side_of(present) == side) return present;
  const bool must_stay = operation == CORDON_OP_SEND && TRY(type_of(present.get())) == SOCK_DGRAM &&
                         ((socket->traits.socket && socket->traits.socket->has_chosen_port) ||
                          SocketAddress::of(present.get(), SYS_getpeername));
  if (!must_stay) return move_to(side, thread, socket);
  Fd stand_in = TRY(new_socket_like(present, side));
  copy_options(present.get(), stand_in.get());
  return stand_in;
}

// For a bind or a listen, which the host's network never allows.
Outcome serve_privately(Thread& thread, const FileRef& socket, cordon_operation operation,
                        const SocketAddress& name, const std::function<Outcome(const Fd&)>& call) {
  Result<Fd> moved = name.is_local() ? move_to(Side::kPrivate, thread, socket) : pin(socket);
  const Fd pinned = TRY(moved.error() == ENETDOWN ? pin(socket) : std::move(moved));
  if (side_of(pinned) == Side::kPrivate) return call(pinned);
  return attempt(refusal(operation, name.text()), [&] { return call(pinned); });
}

}  // namespace

void adopt_loopback_requests(Fd requests) {
  loopback_requests = cell.held.emplace_back(std::move(requests)).get();
}

bool is_on_private_loopback(int socket) {
  const std::uint64_t cookie = loopback_use().namespace_cookie;
  if (!cookie) return false;
  const Result<std::uint64_t> its = namespace_of(socket);
  return its && *its == cookie;
}

Outcome bind_internet(Thread& thread, const FileRef& socket, SocketAddress name) {
  if (name.is_brokered_localhost()) name = name.at_loopback();
  const std::shared_ptr<SocketState>& state = socket->traits.socket;
  const bool is_stream = TRY(type_of(socket->fd())) == SOCK_STREAM;
  const auto bind = [&](int fd) { return host_call(SYS_bind, fd, name.get(), name.size); };
  if (cordon_may_bind(is_stream, name.port()) && state) {
    const Outcome bound = bind(socket->fd());
    if (bound && name.is_local()) state->name_is_provisional = true;
    // The host's own loopback may lack IPv6.
    if (bound.error() != EADDRNOTAVAIL || !name.is_local()) return bound;
  }
  return serve_privately(thread, socket, CORDON_OP_BIND, name, [&](const Fd& pinned) -> Outcome {
    TRY(bind(pinned.get()));
    if (state) state->has_chosen_port = name.port() != 0;
    return note_port(pinned);
  });
}

Outcome listen_internet(Thread& thread, const FileRef& socket, int backlog) {
  const SocketAddress name = TRY(SocketAddress::of(socket->fd(), SYS_getsockname));
  return serve_privately(thread, socket, CORDON_OP_LISTEN, name, [&](const Fd& pinned) -> Outcome {
    TRY(host_call(SYS_listen, pinned.get(), backlog));
    return note_port(pinned);
  });
}

Outcome reach_internet(Thread& thread, const FileRef& socket, cordon_operation operation,
                       const SocketAddress& peer, const PeerCall& call) {
  const in6_addr address = peer.host();
  Decision decision{operation, cordon_decide_peer(&cell.tables, address.s6_addr32, peer.port()), peer.text()};
  decision.marks = cordon_peer_marks(&cell.tables, address.s6_addr32);
  decision.outlet = &socket->outlet;
  decision.has_effect = true;
  decision.socket = socket.get();
  const int type = TRY(type_of(socket->fd()));
  if (TRY(family_of(socket->fd())) == AF_UNIX) return Errno{EINVAL};
  if (!decision.allowed() && type == SOCK_DGRAM && operation == CORDON_OP_CONNECT &&
      decision.target == kChromiumsProbe)
    return Errno{ENETUNREACH};

  const bool is_private = is_private_peer(type, peer, decision.allowed());
  const Fd pinned = TRY(is_private           ? socket_for(Side::kPrivate, thread, socket, operation)
                        : decision.allowed() ? socket_for(Side::kHost, thread, socket, operation)
                                             : pin(socket));
  const auto reach = [&] {
    if (socket->traits.socket) socket->traits.socket->name_is_provisional = false;
    return call(pinned.get(), peer);
  };
  if (side_of(pinned) == Side::kHost) return attempt(decision, reach);
  if (!is_private && !decision.allowed()) return require(decision);
  if (type == SOCK_DGRAM) TRY(note_reply_port(pinned));
  return reach();
}

Outcome settle_port(Thread& thread, const FileRef& socket) {
  const bool is_provisional = socket->traits.socket && socket->traits.socket->name_is_provisional;
  return is_provisional ? move_if_possible(thread, socket) : 0;
}

Outcome prepare_to_pass(Thread& thread, const FileRef& file) {
  keep_outlet_for_ever(*file);
  TRY(settle_port(thread, file));
  if (!file->traits.socket || TRY(SocketAddress::of(file->fd(), SYS_getsockname)).port() != 0) return 0;
  return move_if_possible(thread, file);
}

Outcome share_sockets_with_child(Thread& thread, bool child_execs) {
  const DescriptorTable& descriptors = thread.state().descriptors;
  for (const GuestFd fd : descriptors.numbers()) {
    const Result<FileRef> file = descriptors.get(fd);
    if (!file || !(*file)->traits.socket) continue;
    if (const Result<bool> closes = descriptors.closes_on_exec(fd); child_execs && closes && *closes)
      continue;
    TRY(settle_port(thread, *file));
    TRY(share_replacements(**file));
  }
  return 0;
}

std::optional<SocketAddress> own_server_at(int type, const SocketAddress& peer) {
  if (!peer.is_brokered_localhost() || !is_private_peer(type, peer.at_loopback(), true)) return {};
  return peer.at_loopback();
}

bool host_has_abstract_name(const SocketAddress& name) {
  Result<LoopbackReply> reply =
      ask_keeper({.question = LoopbackQuestion::kHostHasName, .name = name.abstract_name()});
  return !reply || reply->found;
}

}  // namespace cordon::vmm
