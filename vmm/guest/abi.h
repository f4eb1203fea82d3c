/* What the cell and its own code inside the guest agree on. The guest can rewrite all of it, and harm only
 * itself. */
#pragma once

/* The system area, by offset: one run of guest memory just above the main stack. */
#define CORDON_STUB 0x0000
#define CORDON_DESCRIPTOR_TABLES 0x1000
#define CORDON_CLOCK 0x2000
#define CORDON_VDSO 0x3000 /* vdso.lds finds the clock one page below */
#define CORDON_VCPU_BLOCKS 0x5000
#define CORDON_MAILBOXES 0x25000
#define CORDON_UNTOUCHED_SIGNALS \
  0x25800 /* a bit, by its number, for each signal whose action is all zeroes */
#define CORDON_SYSTEM_AREA_SIZE 0x26000

/* The stub, by offset. */
#define CORDON_STUB_LEAVE 0x00
#define CORDON_STUB_RETURNED 0x04
#define CORDON_STUB_SYSRET 0x08
#define CORDON_STUB_SIGRETURN 0x10
#define CORDON_STUB_VECTORS 0x20
#define CORDON_STUB_VECTOR_SIZE 4
#define CORDON_VECTOR_COUNT 32
#define CORDON_STUB_JUMP 0xea     /* where a redirected call site enters */
#define CORDON_STUB_SYSCALL 0x100 /* where `syscall` does; the code goes on to the end of the page */

/* An exception leaves through the port of its vector. The others are for a system call: */
#define CORDON_SYSCALL_PORT 32  /* that no mailbox took */
#define CORDON_RETURNED_PORT 33 /* that a mailbox answered while the cell wanted the thread */
#define CORDON_MAILBOX_PORT 34  /* that is in this mailbox or a later one, and has no answer */

/* In r11, a bit that no processor sets: the call came by a jump. Such a call leaves out of r11 the flags
 * that the stub never changes: direction, alignment check and ID. */
#define CORDON_JUMPED_FLAG 0x8
#define CORDON_UNTOUCHED_FLAGS 0x240400

/* A mailbox, by offset. What the guest, the cell and both of them write is kept on separate cache lines. */
#define CORDON_MAILBOX_COUNT 4
#define CORDON_MAILBOX_SIZE 0x180
#define CORDON_MAILBOX_STACK_TOP 0x08
#define CORDON_MAILBOX_SAVED_RSP 0x08
#define CORDON_MAILBOX_SAVED_RAX 0x10
#define CORDON_MAILBOX_WAY_BACK 0x18
#define CORDON_MAILBOX_POSTED_AT 0x20
#define CORDON_MAILBOX_CLAIMED 0x28 /* by one guest thread at a time */
#define CORDON_MAILBOX_OPEN 0x80    /* a host thread is polling */
#define CORDON_MAILBOX_STATUS 0x100 /* the call's result, or one of the values below */
#define CORDON_MAILBOX_NUMBER 0x108
#define CORDON_MAILBOX_FLAGS 0x10c
#define CORDON_MAILBOX_ARGUMENTS 0x110

#define CORDON_POSTED (-4096)
#define CORDON_TAKEN (-4097)
#define CORDON_HANDED_BACK (-4098) /* the calling thread must leave the guest */
/* How long the stub waits before it leaves the guest anyway, by the time-stamp counter. */
#define CORDON_TICKS_TO_TAKE 0x8000
#define CORDON_TICKS_TO_ANSWER 0x80000

#ifndef __ASSEMBLER__
#include <stdint.h>

/* System calls that only Cordon has. Those with a reply return its size, and copy it if it fits. */
enum cordon_hypercall {
  CORDON_CALL_ATTACH = 0x1000, /* (line reporter): maps the struct cordon_output, and returns it */
  CORDON_CALL_SAVE_TEMPLATE,   /* (): returns in each clone, 1 if it should rehearse */
  CORDON_CALL_NEXT_ACTION,   /* (buffer, capacity): replies with the action's fields, or none for a session */
  CORDON_CALL_REQUEST,       /* (buffer, capacity, request, size): replies with the broker's answer */
  CORDON_CALL_FETCH_REPLY,   /* (buffer, capacity): the reply that did not fit */
  CORDON_CALL_REPORT_LINE,   /* (line) */
  CORDON_CALL_FINISH,        /* (exit code, only ask): EBUSY if a descriptor above 2 is open */
  CORDON_CALL_END_TURN,      /* (exit code, or minus a signal): returns whether the turn used its input */
  CORDON_CALL_ACTION_NUMBER, /* (): which action of a session this thread acts for */
};

/* A reading of the host's clocks, which the vDSO extends with the time-stamp counter. */
struct cordon_clock {
  uint64_t sequence; /* odd while the cell writes */
  uint64_t ticks;
  uint64_t valid_ticks;    /* for how long after `ticks` the reading may be extended */
  uint64_t scale;          /* nanoseconds a tick, times 2^32 */
  uint64_t nanoseconds[2]; /* CLOCK_REALTIME and CLOCK_MONOTONIC */
};

/* What the guest has printed and the cell has yet to write: printing needs no exit, and nothing is lost if
 * the guest then spins or is killed. The ring holds one stream at a time, so the two keep their order. */
enum { CORDON_OUTPUT_CAPACITY = 0x10000 };
struct cordon_output_state {
  uint32_t printed;   /* running totals: the guest advances this one, */
  uint32_t written;   /* and the cell this one */
  uint32_t fd;        /* 1 or 2; changes only while the ring is empty */
  uint32_t usable[3]; /* by descriptor: until it is closed or redirected */
  uint32_t sending;   /* the cell's: `written`, plus what it is writing now */
};
struct cordon_output {
  struct cordon_output_state state;
  char ring[CORDON_OUTPUT_CAPACITY];
};

static inline long cordon_syscall(long number, long first, long second, long third, long fourth) {
  long result;
  __asm__ volatile("mov %5, %%r10; syscall"
                   : "=a"(result)
                   : "a"(number), "D"(first), "S"(second), "d"(third), "r"(fourth)
                   : "rcx", "r10", "r11", "memory");
  return result;
}
#endif
