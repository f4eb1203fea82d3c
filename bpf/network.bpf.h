/* Sockets. */
#pragma once

#include "bpf/path.bpf.h"

/* The kernel's copy of a socket address, which has room for any family. */
union address {
  unsigned short family;
  struct {
    unsigned short family;
    __be16 port;
    __u32 address;
  } v4;
  struct {
    unsigned short family;
    __be16 port;
    __u32 flow;
    __u32 address[4];
  } v6;
  struct {
    unsigned short family;
    char first;
  } local;
};

static __always_inline unsigned family_of(const struct socket* socket) {
  return BPF_CORE_READ(socket, sk, __sk_common.skc_family);
}

/* A cell stays in the host's network namespace. Its only sockets from another are those of its private
 * loopback, which has no other interface. */
static __always_inline bool is_private_socket(const struct socket* socket) {
  const struct task_struct* task = bpf_get_current_task_btf();
  const struct net* its = BPF_CORE_READ(socket, sk, __sk_common.skc_net.net);
  const struct net* hosts = BPF_CORE_READ(task, nsproxy, net_ns);
  return its && hosts && its != hosts;
}

/* A loopback address, or the unspecified one. */
static __always_inline bool is_local_address(const __u32 words[4]) {
  if (words[0] || words[1]) return false;
  if (words[2] == bpf_htonl(0xffff)) return !words[3] || bpf_ntohl(words[3]) >> 24 == 127;
  return !words[2] && bpf_ntohl(words[3]) <= 1;
}

static __always_inline bool settle(struct cordon_cell* cell, struct cordon_event* event, bool allowed) {
  report(cell, (struct cordon_verdict){CORDON_RULE_DEFAULT_DENY, allowed}, event, event, sizeof *event);
  return allowed;
}

/* Anything but AF_INET6 is read as IPv4, as an IPv4 socket reads AF_UNSPEC. */
static __always_inline struct cordon_event about_peer(const union address* peer,
                                                      enum cordon_operation operation) {
  struct cordon_event event = {.operation = operation,
                               .target = CORDON_TARGET_PEER,
                               .words = {0, 0, bpf_htonl(0xffff), peer->v4.address},
                               .number = bpf_ntohs(peer->v4.port)};
  if (peer->family == AF_INET6) __builtin_memcpy(event.words, peer->v6.address, sizeof event.words);
  return event;
}

struct peer_search {
  struct cordon_tables tables;
  struct cordon_event event;
  struct cordon_verdict verdict;
};

__noinline int match_range(struct peer_search* search, __u32 index) {
  return search && cordon_match_range(&search->tables, index, search->event.words, search->event.number,
                                      &search->verdict);
}

static long range_step(__u32 index, struct peer_search* search) {
  return stop_if(match_range(search, index));
}

struct peer_marking {
  struct marked_use use;
  __u32 address[4];
};

__noinline int mark_peer(struct peer_marking* marking, __u32 index) {
  if (marking) cordon_mark_peer(&marking->use.tables, index, marking->address, &marking->use.marks);
  return 0;
}

static long marking_step(__u32 index, struct peer_marking* marking) {
  return stop_if(mark_peer(marking, index));
}

static __always_inline void heed_peer_marks(const struct cordon_cell* cell, const struct socket* socket,
                                            struct peer_search* search) {
  struct peer_marking marking = {{search->tables, .file = (__u64)BPF_CORE_READ(socket, file)}};
  __builtin_memcpy(marking.address, search->event.words, sizeof marking.address);
  marking.use.marks.restrictions = cordon_label_word(&search->tables, CORDON_LABELS_NETWORK);
  const unsigned count = cordon_label_word(&search->tables, CORDON_LABELS_PEER_COUNT);
  bpf_loop(count < CORDON_MAX_MARKED_PEERS ? count : CORDON_MAX_MARKED_PEERS, marking_step, &marking, 0);
  search->event.labels = heed_marks(cell, &marking.use, &search->verdict);
}

/* A path is judged once the kernel has found its file. An abstract name is shared with the whole host. */
static __always_inline bool permits_unix_name(struct cordon_cell* cell, const void* name, int length,
                                              enum cordon_operation operation) {
  enum { NAME_OFFSET = 3 };
  union address address;
  bpf_probe_read_kernel(&address, sizeof address, name);
  if (address.family != AF_UNIX || (length >= NAME_OFFSET && address.local.first)) return true;
  struct {
    char text[112];
    struct cordon_event event;
  } record = {.event = {.operation = operation,
                        .target = CORDON_TARGET_ABSTRACT,
                        .number = length > NAME_OFFSET ? length - NAME_OFFSET : 0}};
  bpf_probe_read_kernel(record.text, sizeof record.text, name + NAME_OFFSET);
  report(cell, (struct cordon_verdict){CORDON_RULE_DEFAULT_DENY}, &record.event, &record, sizeof record);
  return false;
}

static __always_inline bool permits_peer(struct cordon_cell* cell, const struct socket* socket,
                                         const void* name, int length, enum cordon_operation operation) {
  const unsigned family = family_of(socket);
  if (family == AF_UNIX) return permits_unix_name(cell, name, length, operation);
  union address peer;
  bpf_probe_read_kernel(&peer, sizeof peer, name);
  /* AF_UNSPEC disconnects or names no peer, except to an IPv4 send. */
  if (peer.family == AF_UNSPEC && (operation == CORDON_OP_CONNECT || family == AF_INET6)) return true;

  struct peer_search search = {{policy_of(cell)}, about_peer(&peer, operation), {CORDON_RULE_DEFAULT_DENY}};
  if (is_local_address(search.event.words) && is_private_socket(socket)) return true;
  const unsigned count = cordon_word(&search.tables, CORDON_RANGE_COUNT);
  bpf_loop(count < CORDON_MAX_RANGES ? count : CORDON_MAX_RANGES, range_step, &search, 0);
  heed_peer_marks(cell, socket, &search);
  report(cell, search.verdict, &search.event, &search.event, sizeof search.event);
  return search.verdict.allowed;
}

HOOK(socket_create, int family, int type, int protocol, int for_kernel) {
  struct cordon_event event = {
      .operation = CORDON_OP_SOCKET, .target = CORDON_TARGET_SOCKET, .words = {family, type, protocol}};
  return for_kernel || settle(cell, &event, cordon_may_create_socket(family, type, protocol));
}

HOOK(socket_connect, struct socket* socket, void* name, int length) {
  return permits_peer(cell, socket, name, length, CORDON_OP_CONNECT);
}

/* Covers unconnected UDP and TCP Fast Open. */
HOOK(socket_sendmsg, struct socket* socket, struct msghdr* message) {
  const void* name = BPF_CORE_READ(message, msg_name);
  const int length = BPF_CORE_READ(message, msg_namelen);
  return !name || !length || permits_peer(cell, socket, name, length, CORDON_OP_SEND);
}

HOOK(socket_bind, struct socket* socket, void* name, int length) {
  if (family_of(socket) == AF_UNIX) return permits_unix_name(cell, name, length, CORDON_OP_BIND);
  union address address;
  bpf_probe_read_kernel(&address, sizeof address, name);
  struct cordon_event event = about_peer(&address, CORDON_OP_BIND);
  if (is_local_address(event.words) && is_private_socket(socket)) return true;
  return settle(cell, &event, cordon_may_bind(BPF_CORE_READ(socket, type) == SOCK_STREAM, event.number));
}

HOOK(socket_listen, struct socket* socket) {
  const struct sock* sock = BPF_CORE_READ(socket, sk);
  union address local = {.v6 = {family_of(socket), bpf_htons(BPF_CORE_READ(sock, __sk_common.skc_num))}};
  if (local.family == AF_UNIX) {
    /* A path can only be in the private file system, but SO_PASSCRED gets an abstract name with no bind. */
    const struct unix_sock* named = (const void*)sock;
    struct cordon_event event = {.operation = CORDON_OP_LISTEN, .target = CORDON_TARGET_ABSTRACT};
    return settle(cell, &event, !BPF_CORE_READ(named, addr) || BPF_CORE_READ(named, path.dentry));
  }
  local.v4.address = BPF_CORE_READ(sock, __sk_common.skc_rcv_saddr);
  bpf_core_read(local.v6.address, sizeof local.v6.address, &sock->__sk_common.skc_v6_rcv_saddr);
  struct cordon_event event = about_peer(&local, CORDON_OP_LISTEN);
  return settle(cell, &event, is_local_address(event.words) && is_private_socket(socket));
}

/* A peer with no path is the other end of a pair: abstract names were refused above. */
static __always_inline bool permits_unix_peer(struct cordon_cell* cell, const struct unix_sock* peer) {
  struct question question = {BPF_CORE_READ(peer, path.mnt), BPF_CORE_READ(peer, path.dentry),
                              current_system_call() == SYS_CONNECT ? CORDON_OP_CONNECT : CORDON_OP_SEND,
                              .private_only = true};
  return !question.dentry || permits(cell, &question);
}

HOOK(unix_stream_connect, void* sock, struct unix_sock* peer) { return permits_unix_peer(cell, peer); }

HOOK(unix_may_send, void* socket, struct socket* peer) {
  return permits_unix_peer(cell, (void*)BPF_CORE_READ(peer, sk));
}
