/* What the cell and its own code inside the guest agree on. The guest can rewrite all of it, and harm only
 * itself. */
#pragma once

/* The system area, by offset: one run of guest memory just above the main stack. */
#define CORDON_STUB 0x0000
#define CORDON_DESCRIPTOR_TABLES 0x1000
#define CORDON_CLOCK 0x2000
#define CORDON_VDSO 0x3000 /* vdso.lds finds the clock one page below */
#define CORDON_VCPU_BLOCKS 0x5000
#define CORDON_ANSWERS 0x25000
#define CORDON_SYSTEM_AREA_SIZE 0x66000

/* The stub, by offset. */
#define CORDON_STUB_LEAVE 0x00
#define CORDON_STUB_SYSRET 0x08
#define CORDON_STUB_SIGRETURN 0x10
#define CORDON_STUB_VECTORS 0x20
#define CORDON_STUB_VECTOR_SIZE 4
#define CORDON_VECTOR_COUNT 32
#define CORDON_STUB_SYSCALL 0x100 /* to the end of the page */
/* An exception leaves through the port of its vector, and a system call through this one. */
#define CORDON_SYSCALL_PORT 32

/* What stub.S uses of struct cordon_answers, by offset. */
#define CORDON_ANSWERS_BUSY 0
#define CORDON_ANSWERS_FD 16
#define CORDON_ANSWERS_SAVED 0x4b0

#ifndef __ASSEMBLER__
#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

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

/* Answers that the cell has prepared to calls on one descriptor. See linux/prepared_answers.hpp. */
enum cordon_answer {
  CORDON_ANSWER_STATUS = 1,   /* fstat */
  CORDON_ANSWER_POSITION = 2, /* lseek: the bytes begin the file, so the position is the number taken */
  CORDON_ANSWER_END = 4,      /* the bytes reach the end of the file */
  CORDON_ANSWER_RECEIVE = 8,  /* it is a socket, so recv may take the bytes too */
  CORDON_ANSWER_CLOSE = 16,
};
enum {
  CORDON_ANSWERS_CAPACITY = 0x40000,
  /* The low half of `state`. The high half numbers the offer, and all is 0 if there is none. */
  CORDON_ANSWERS_TAKEN = 0xfffff,
  CORDON_ANSWERS_CLOSED = 0x100000,
};
struct cordon_offer {
  int32_t fd;
  uint32_t kinds;
  uint64_t size; /* of the bytes that read would give next */
  struct stat status;
};
/* As struct kvm_regs begins. */
struct cordon_stub_registers {
  uint64_t rax, rbx, rcx, rdx, rsi, rdi, rsp, rbp, r8, r9, r10, r11, r12, r13, r14, r15;
};
struct cordon_answers {
  uint64_t busy; /* a thread has the stack */
  uint64_t state;
  struct cordon_offer offer;
  char stack[1024];
  struct cordon_stub_registers saved;
  uint64_t untouched_signals; /* those whose action is all zeroes: starting a child asks about each */
  uint64_t process_id;        /* or 0 */
  char bytes[CORDON_ANSWERS_CAPACITY];
};
static_assert(offsetof(struct cordon_answers, offer.fd) == CORDON_ANSWERS_FD, "stub.S");
static_assert(offsetof(struct cordon_answers, saved) == CORDON_ANSWERS_SAVED, "stub.S");

static inline long cordon_syscall(long number, long first, long second, long third, long fourth) {
  long result;
  __asm__ volatile("mov %5, %%r10; syscall"
                   : "=a"(result)
                   : "a"(number), "D"(first), "S"(second), "d"(third), "r"(fourth)
                   : "rcx", "r10", "r11", "memory");
  return result;
}
#endif
