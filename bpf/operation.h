/* What an action attempted. The BPF programs and the cell report in these terms. */
#pragma once

enum cordon_operation {
  /* Files. */
  CORDON_OP_READ,
  CORDON_OP_LIST,
  CORDON_OP_STAT, /* also access, readlink, chdir and statfs */
  CORDON_OP_GET_XATTR,
  CORDON_OP_WRITE,
  CORDON_OP_CREATE,
  CORDON_OP_TRUNCATE,
  CORDON_OP_REMOVE,
  CORDON_OP_LINK,
  CORDON_OP_RENAME,
  CORDON_OP_SET_ATTR, /* mode, owner and times */
  CORDON_OP_SET_XATTR,
  /* Programs. */
  CORDON_OP_EXEC,
  /* Network. */
  CORDON_OP_SOCKET,
  CORDON_OP_CONNECT,
  CORDON_OP_SEND,
  CORDON_OP_BIND,
  CORDON_OP_LISTEN,
  CORDON_OP_COUNT,
};

/* Whether an operation on a path needs write access. A new one does, until it is listed here. */
static inline __attribute__((always_inline)) int cordon_needs_write(enum cordon_operation operation) {
  return operation != CORDON_OP_READ && operation != CORDON_OP_LIST && operation != CORDON_OP_STAT &&
         operation != CORDON_OP_GET_XATTR && operation != CORDON_OP_EXEC;
}

/* EKEYREJECTED: the errno of every refusal by the BPF programs. The cell turns it into EACCES, and so can
 * tell a refusal that the kernel has recorded from a plain permission failure. */
enum { CORDON_REFUSED = 129 };
