/* What the cell and its own code inside the guest agree on. The guest can rewrite all of it, and harm only
 * itself. */
#pragma once

/* The system area, by offset: one run of guest memory just above the main stack. */
#define CORDON_STUB 0x0000
#define CORDON_DESCRIPTOR_TABLES 0x1000
#define CORDON_CLOCK 0x2000
#define CORDON_VDSO 0x3000 /* vdso.lds finds the clock one page below */
#define CORDON_OUTPUT 0x5000
#define CORDON_VCPU_BLOCKS 0x16000
#define CORDON_SYSTEM_AREA_SIZE 0x40000

/* The stub, by offset. */
#define CORDON_STUB_SYSCALL 0x00
#define CORDON_STUB_SYSRET 0x08
#define CORDON_STUB_SIGRETURN 0x10
#define CORDON_STUB_VECTORS 0x20
#define CORDON_STUB_VECTOR_SIZE 4
#define CORDON_VECTOR_COUNT 32
/* An exception leaves through the port of its vector, and a system call through this one. */
#define CORDON_SYSCALL_PORT 32

#ifndef __ASSEMBLER__
#include <stdint.h>

/* System calls that only Cordon has. Those with a reply return its size, and copy it if it fits. */
enum cordon_hypercall {
  CORDON_CALL_ATTACH = 0x1000, /* (line reporter): returns the struct cordon_output */
  CORDON_CALL_SAVE_TEMPLATE,   /* (): returns in each clone, 1 if it should rehearse */
  CORDON_CALL_NEXT_ACTION,     /* (buffer, capacity): replies with the action's fields */
  CORDON_CALL_REQUEST,         /* (buffer, capacity, request, size): replies with the broker's answer */
  CORDON_CALL_FETCH_REPLY,     /* (buffer, capacity): the reply that did not fit */
  CORDON_CALL_REPORT_LINE,     /* (line) */
  CORDON_CALL_FINISH,          /* (exit code): returns only if the interpreter must shut down in full */
};

/* A reading of the host's clocks, which the vDSO extends with the time-stamp counter. */
struct cordon_clock {
  uint64_t sequence; /* odd while the cell writes */
  uint64_t ticks;
  uint64_t valid_ticks;    /* for how long after `ticks` the reading may be extended */
  uint64_t scale;          /* nanoseconds a tick, times 2^32 */
  uint64_t nanoseconds[2]; /* CLOCK_REALTIME and CLOCK_MONOTONIC */
};

/* Standard output that the guest has printed and the cell has yet to write: printing needs no exit, and
 * nothing is lost if the guest then spins or crashes. */
enum { CORDON_OUTPUT_CAPACITY = 0x10000 };
struct cordon_output_state {
  uint32_t printed; /* running totals: the guest advances this one, */
  uint32_t written; /* and the cell this one */
  uint32_t enabled; /* cleared once descriptor 1 is closed or replaced */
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
