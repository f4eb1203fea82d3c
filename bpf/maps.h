/* What the BPF programs and their loader share: the keys and values of the maps, and the ring's records. */
#pragma once

#include <linux/types.h>

/* The value of `cells`, whose key is the inode number of a cell's PID namespace. The kernel reuses such
 * numbers, and an entry can outlive its cell, so it means only the namespace that had the number at
 * `bound_at`. */
struct cordon_cell {
  __u64 bound_at; /* the kernel's monotonic clock */
  __u64 cookie;
  __u64 policy;
  __u64 events;         /* all that it caused, whether or not the ring had room */
  __u64 private_device; /* in the kernel's encoding */
  __u64 label_slot;     /* in `label_states`; 0 if it can hold no label */
};

enum { CORDON_LABEL_SLOTS = 2048 };

/* The argument of the program `bind_cell`. */
struct cordon_binding {
  struct cordon_cell cell;
  __u32 key;
};

/* The key of `action_policies`, whose value is the policy for that action's tasks in place of the cell's. A
 * command in a session has the session's policy and the grant of its own program. */
struct cordon_action_key {
  __u64 cookie;
  __u64 action;
};

/* `chunks` holds every policy's words in pieces. A map of maps would be simpler to read, but each update of
 * one waits for an RCU grace period. A piece and its hash entry fit in a page. */
enum { CORDON_CHUNK_WORDS = 992 };

struct cordon_chunk_key {
  __u64 policy;
  __u64 number;
};

struct cordon_chunk {
  __u32 words[CORDON_CHUNK_WORDS];
};

enum cordon_target {
  CORDON_TARGET_PATH,     /* the text */
  CORDON_TARGET_ABSTRACT, /* the first `number` bytes of the text: an abstract Unix name */
  CORDON_TARGET_PEER,     /* `words` is an address as in matcher.h, and `number` its port */
  CORDON_TARGET_SOCKET,   /* `words` holds family, type and protocol */
};

/* A record is some text and then this. The text comes first because a path is built from its end. */
struct cordon_event {
  __u64 cookie;
  __u64 action; /* of a session, or 0 */
  __u32 rule;
  __u8 operation;
  __u8 allowed;
  __u8 target;
  __u8 unused;
  __u32 words[4];
  __u64 number;
  __u64 labels; /* that the operation gave */
  __u64 time;   /* the kernel's monotonic clock */
};
