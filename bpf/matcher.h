/* The one evaluator of compiled policy. It builds into the BPF programs, the cell and the controller.
 *
 * A compiled policy is an array of 32-bit words: a header, the rows of a path automaton, and address ranges.
 * A state is the index of its row. Word 0 of a row holds its rights, and state 0 is a dead end that grants
 * nothing, so a read that fails or is out of range, which yields 0, can only refuse.
 */
#pragma once

#include "bpf/operation.h"

#define CORDON_INLINE static inline __attribute__((always_inline))

#ifdef __cplusplus
struct cordon_tables {
  const unsigned* words;
  unsigned size;
};

CORDON_INLINE unsigned cordon_word(const struct cordon_tables* tables, unsigned index) {
  return index < tables->size ? tables->words[index] : 0;
}
#else
/* The BPF program defines these two before it includes this file. */
struct cordon_tables;
CORDON_INLINE unsigned cordon_word(const struct cordon_tables* tables, unsigned index);
#endif

enum cordon_header_word {
  CORDON_HOST_START,    /* the state before the first byte of a host path */
  CORDON_PRIVATE_START, /* the same for a path in the action's private file system */
  CORDON_RANGES,        /* index of the first address range */
  CORDON_RANGE_COUNT,
  CORDON_LABEL_TABLE,  /* see labels.h; 0 if nothing has marks */
  CORDON_BYTE_CLASSES, /* 256 words: each byte's column among a row's transitions */
  CORDON_HEADER_WORDS = CORDON_BYTE_CLASSES + 256,
};

enum cordon_row_word {
  CORDON_ROW_RIGHTS,
  CORDON_ROW_SUBTREE,   /* equal for two folders when every name beneath both has the same rights and marks */
  CORDON_ROW_READ_RULE, /* the rule that decides each access */
  CORDON_ROW_WRITE_RULE,
  CORDON_ROW_EXEC_RULE,
  CORDON_ROW_LABELS, /* the marks of labels.h */
  CORDON_ROW_WRITE_RESTRICTIONS,
  CORDON_ROW_EXEC_RESTRICTIONS,
  CORDON_ROW_NEXT,
};

enum cordon_right {
  CORDON_MAY_READ = 1,
  CORDON_MAY_WRITE = 2,      /* comes with CORDON_MAY_READ */
  CORDON_MAY_EXEC = 4,       /* comes with CORDON_MAY_READ */
  CORDON_LEADS_TO_GRANT = 8, /* a folder here may be entered and examined, but not listed */
  CORDON_ABSENT = 16,        /* a setting that nothing grants or denies: the cell says that it is missing */
  CORDON_WATCH = 32,         /* report allowed access too, for trial rules and the access record */
  CORDON_NO_LINK = 64,       /* a write rule names this very path: see cordon_may_place_link */
  CORDON_DENIES_READ = 128,  /* a deny rule, and not the want of a grant, decides: see cordon_decide_name */
  CORDON_DENIES_WRITE = 256,
  CORDON_DENIES_EXEC = 512,
};

/* An allowed range of IPv6 addresses, with IPv4 as ::ffff:a.b.c.d. Address words are in network order. */
enum cordon_range_word {
  CORDON_RANGE_ADDRESS = 0,
  CORDON_RANGE_MASK = 4,
  CORDON_RANGE_FIRST_PORT = 8,
  CORDON_RANGE_LAST_PORT,
  CORDON_RANGE_RULE,
  CORDON_RANGE_FLAGS, /* CORDON_RANGE_ALLOW and CORDON_WATCH; the first range that matches decides */
  CORDON_RANGE_WORDS,
};

enum { CORDON_RANGE_ALLOW = 1, CORDON_MAX_RANGES = 4096, CORDON_MAX_PATH = 4095 };

/* Rules that no policy file holds. A safeguard refuses something on a path that the policy grants. */
enum cordon_rule { CORDON_RULE_DEFAULT_DENY, CORDON_RULE_UNRESOLVED, CORDON_RULE_SAFEGUARD };

struct cordon_verdict {
  unsigned rule;
  unsigned char allowed;
  unsigned char watched;
};

CORDON_INLINE unsigned cordon_start(const struct cordon_tables* tables, int is_private) {
  return cordon_word(tables, is_private ? CORDON_PRIVATE_START : CORDON_HOST_START);
}

/* Paths are absolute and resolved, with no slash at the end. The root folder is the empty string. */
CORDON_INLINE unsigned cordon_step(const struct cordon_tables* tables, unsigned state, unsigned char byte) {
  if (!state) return 0;
  return cordon_word(tables, state + CORDON_ROW_NEXT + cordon_word(tables, CORDON_BYTE_CLASSES + byte));
}

CORDON_INLINE unsigned cordon_row(const struct cordon_tables* tables, unsigned state, unsigned word) {
  return state ? cordon_word(tables, state + word) : 0;
}

CORDON_INLINE struct cordon_verdict cordon_decide_path(const struct cordon_tables* tables, unsigned state,
                                                       enum cordon_operation operation, int is_folder) {
  unsigned needed = CORDON_MAY_READ;
  unsigned rule = CORDON_ROW_READ_RULE;
  if (operation == CORDON_OP_EXEC) {
    needed = CORDON_MAY_EXEC;
    rule = CORDON_ROW_EXEC_RULE;
  } else if (cordon_needs_write(operation)) {
    needed = CORDON_MAY_WRITE;
    rule = CORDON_ROW_WRITE_RULE;
  } else if (operation == CORDON_OP_STAT && is_folder) {
    needed |= CORDON_LEADS_TO_GRANT;
  }
  const unsigned rights = cordon_row(tables, state, CORDON_ROW_RIGHTS);
  /* The top folder of a writable tree stays: removing it changes its parent, as Landlock holds too. */
  if (is_folder && (rights & needed) && (rights & CORDON_NO_LINK) &&
      (operation == CORDON_OP_REMOVE || operation == CORDON_OP_RENAME)) {
    const struct cordon_verdict refusal = {CORDON_RULE_SAFEGUARD, 0, 0};
    return refusal;
  }
  const struct cordon_verdict verdict = {cordon_row(tables, state, rule), (rights & needed) != 0,
                                         (rights & CORDON_WATCH) != 0};
  return verdict;
}

/* For stat itself. What is denied in a folder that may be listed still shows its type, size and times, since
 * programs that walk a tree examine every name that they list. `folder` is the state of that folder. */
CORDON_INLINE struct cordon_verdict cordon_decide_status(const struct cordon_tables* tables, unsigned folder,
                                                         unsigned state, int is_folder) {
  const struct cordon_verdict verdict = cordon_decide_path(tables, state, CORDON_OP_STAT, is_folder);
  const unsigned around = cordon_row(tables, folder, CORDON_ROW_RIGHTS);
  /* The second half keeps a trial from reporting what it would not refuse. */
  const int is_withheld =
      !verdict.allowed || (cordon_row(tables, state, CORDON_ROW_RIGHTS) & ~around & CORDON_DENIES_READ);
  const struct cordon_verdict listed = {verdict.rule, 1, 0};
  return is_withheld && (around & CORDON_MAY_READ) ? listed : verdict;
}

/* For a path as it is spelled, with a symbolic link still in it. It needs no grant, since the file that it
 * leads to does. But a deny rule binds the name, or `.aws -> dotfiles/aws` would get round the rule. */
CORDON_INLINE struct cordon_verdict cordon_decide_name(const struct cordon_tables* tables, unsigned state,
                                                       enum cordon_operation operation) {
  const unsigned denies = operation == CORDON_OP_EXEC     ? CORDON_DENIES_EXEC
                          : cordon_needs_write(operation) ? CORDON_DENIES_WRITE
                                                          : CORDON_DENIES_READ;
  const struct cordon_verdict passes = {CORDON_RULE_DEFAULT_DENY, 1, 0};
  if (!(cordon_row(tables, state, CORDON_ROW_RIGHTS) & denies)) return passes;
  return cordon_decide_path(tables, state, operation, 0);
}

/* For a folder that may be written at both ends: moving it must not carry a name across a deny rule. */
CORDON_INLINE int cordon_may_move_folder(const struct cordon_tables* tables, unsigned from, unsigned to) {
  return cordon_row(tables, from, CORDON_ROW_SUBTREE) == cordon_row(tables, to, CORDON_ROW_SUBTREE);
}

/* For a symbolic link that is made at, moved to or linked to a writable path. The compiler follows links in a
 * rule's path, so one that replaced a granted file or folder would redirect the grant for later actions. */
CORDON_INLINE int cordon_may_place_link(const struct cordon_tables* tables, unsigned state) {
  return !(cordon_row(tables, state, CORDON_ROW_RIGHTS) & CORDON_NO_LINK);
}

/* Of all devices, a grant opens only these character devices: null, zero, full, random and urandom. */
CORDON_INLINE int cordon_is_harmless_device(unsigned major, unsigned minor) {
  return major == 1 && (minor == 3 || minor == 5 || minor == 7 || minor == 8 || minor == 9);
}

/* Returns whether range `index` covers the peer, and if so sets the verdict. */
CORDON_INLINE int cordon_match_range(const struct cordon_tables* tables, unsigned index,
                                     const unsigned address[4], unsigned port,
                                     struct cordon_verdict* verdict) {
  const unsigned range = cordon_word(tables, CORDON_RANGES) + index * CORDON_RANGE_WORDS;
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned mask = cordon_word(tables, range + CORDON_RANGE_MASK + i);
    if ((address[i] & mask) != cordon_word(tables, range + CORDON_RANGE_ADDRESS + i)) return 0;
  }
  if (port < cordon_word(tables, range + CORDON_RANGE_FIRST_PORT)) return 0;
  if (port > cordon_word(tables, range + CORDON_RANGE_LAST_PORT)) return 0;
  const unsigned flags = cordon_word(tables, range + CORDON_RANGE_FLAGS);
  verdict->rule = cordon_word(tables, range + CORDON_RANGE_RULE);
  verdict->allowed = (flags & CORDON_RANGE_ALLOW) != 0;
  verdict->watched = (flags & CORDON_WATCH) != 0;
  return 1;
}

/* Only Unix sockets, TCP and UDP exist for an action. `type` carries no flags. */
CORDON_INLINE int cordon_may_create_socket(int family, int type, int protocol) {
  enum { UNIX = 1, INET = 2, INET6 = 10, STREAM = 1, DATAGRAM = 2, SEQPACKET = 5, TCP = 6, UDP = 17 };
  if (family == UNIX) return type == STREAM || type == DATAGRAM || type == SEQPACKET;
  if (family != INET && family != INET6) return 0;
  if (type == STREAM) return protocol == 0 || protocol == TCP;
  return type == DATAGRAM && (protocol == 0 || protocol == UDP);
}

/* A TCP socket may take a free port, as clients do to probe for IPv6. It can never listen. */
CORDON_INLINE int cordon_may_bind(int is_stream, unsigned port) { return is_stream && port == 0; }

#ifdef __cplusplus
#include <string_view>

/* The loops around the steps above. BPF writes its own with bpf_loop. */
inline unsigned cordon_walk(const cordon_tables* tables, unsigned state, std::string_view path) {
  if (path == "/") return state;
  for (const char byte : path) state = cordon_step(tables, state, byte);
  return state;
}

inline cordon_verdict cordon_decide_peer(const cordon_tables* tables, const unsigned address[4],
                                         unsigned port) {
  cordon_verdict verdict = {CORDON_RULE_DEFAULT_DENY, 0, 0};
  const unsigned count = cordon_word(tables, CORDON_RANGE_COUNT);
  for (unsigned i = 0; i < count && i < CORDON_MAX_RANGES; ++i) {
    if (cordon_match_range(tables, i, address, port, &verdict)) break;
  }
  return verdict;
}
#endif
