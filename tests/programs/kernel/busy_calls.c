/* System calls from busy call sites, which a guest redirects and makes through a mailbox. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BUSY = 100 }; /* enough calls to make a site busy */

struct seen {
  long result, flags, rcx, r11, rdx, red_zone;
};
void call_with_flags(long flags, struct seen* seen);
long call_without_stack(void), call_or_skip(int skip), call_then_return(void), neighbour(void);
long call_stepping(long trap_flag), advance(int fd), ask_signal(long signal, long*action);
extern const char after_flags_call[], sites_begin[], sites_end[];

__asm__(
    ".pushsection .text\n"
    "sites_begin:\n"
    "call_with_flags: push %rdi; popfq; movq $77, -8(%rsp); mov $55, %edx; mov $110, %eax; syscall\n"
    "after_flags_call: mov %rax, (%rsi); mov -8(%rsp), %rax; pushfq; pop 8(%rsi); cld\n"
    "  mov %rcx, 16(%rsi); mov %r11, 24(%rsi); mov %rdx, 32(%rsi); mov %rax, 40(%rsi); ret\n"
    "call_without_stack: mov %rsp, %rsi; xor %esp, %esp; mov $110, %eax; syscall; mov %rsi, %rsp; ret\n"
    "call_or_skip: mov $110, %eax; test %edi, %edi; jnz 1f; syscall; 1: mov %eax, %edx; mov %edx, %eax; ret\n"
    "call_then_return: mov $110, %eax; syscall; ret\n"
    "neighbour: mov $42, %eax; ret\n"
    "call_stepping: mov $110, %eax; pushfq; or %rdi, (%rsp); popfq; nop; syscall; mov %rax, %rdx\n"
    "  pushfq; andq $~0x100, (%rsp); popfq; ret\n"
    "ask_signal: mov %rsi, %rdx; xor %esi, %esi; mov $8, %r10d; mov $13, %eax; mov $0x7f, %cl; inc %cl; stc\n"
    "  syscall; mov %rax, %rdx; jno 1f; jnc 1f; jz 1f; ret; 1: mov $1, %eax; ret\n"
    "advance: mov $1, %esi; mov $1, %edx; mov $8, %eax; syscall; cmp $-4096, %rax; ret\n"
    "sites_end: .popsection");

extern const char __executable_start[], etext[];
static volatile sig_atomic_t caught, in_own_code, strayed, catcher;
static int ends[2];

static void note(int signal, siginfo_t* info, void* context) {
  const char* at = (const char*)((ucontext_t*)context)->uc_mcontext.gregs[REG_RIP];
  (void)signal, (void)info;
  strayed |= in_own_code && (at < __executable_start || at >= etext);
  catcher = gettid();
  ++caught;
}

static void handle(int signal, int flags) {
  const struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO | flags};
  sigaction(signal, &action, NULL);
  caught = strayed = 0;
}

static void tick_every(long microseconds) {
  const struct itimerval timer = {{0, microseconds}, {0, microseconds}};
  setitimer(ITIMER_REAL, &timer, NULL);
}

static void registers_and_flags(void) {
  enum { ARITHMETIC_AND_DIRECTION = 0xcd5 };
  int wrong = 0;
  unsigned seed = 1;
  for (int round = 0; round < 3 * BUSY; ++round) {
    const long flags = rand_r(&seed) & ARITHMETIC_AND_DIRECTION;
    struct seen seen;
    call_with_flags(flags | 0x202, &seen);
    wrong += seen.result != getppid() || seen.rdx != 55 || seen.red_zone != 77;
    wrong += (seen.flags & ARITHMETIC_AND_DIRECTION) != flags || (seen.r11 & 0xfff) != (flags | 0x202);
    wrong += seen.rcx != (long)after_flags_call;
  }
  printf("registers and flags: %d wrong\n", wrong);
}

static void other_ways_in(void) {
  int wrong = 0;
  for (int round = 0; round < BUSY; ++round) {
    wrong += call_without_stack() != getppid();
    wrong += call_or_skip(0) != getppid() || call_or_skip(1) != SYS_getppid;
    wrong += call_then_return() != getppid() || neighbour() != 42;
  }
  printf("other ways into the code: %d wrong\n", wrong);

  handle(SIGTRAP, 0);
  const pid_t parent = getppid();
  in_own_code = 1;
  for (int round = 0; round <= BUSY; ++round) wrong += call_stepping(round % BUSY ? 0 : 0x100) != parent;
  in_own_code = 0;
  printf("stepping: %d wrong, trapped %d, strayed %d\n", wrong, caught >= 4, strayed);
}

/* The way in beside a redirected call is a fault, and a signal may arrive while that is being raised. */
static void signals_beside_faults(void) {
  long wrong = 0;
  handle(SIGALRM, 0);
  for (int round = 1; round <= 5 * BUSY; ++round) {
    ualarm(100 + round % 97, 0);
    while (caught < round) wrong += call_or_skip(1) != SYS_getppid;
  }
  printf("signals beside faults: %ld wrong\n", wrong);
}

/* ask_signal gives 1 if the call has changed a flag. */
static void signal_questions(void) {
  long wrong = 0;
  char* const closed = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  handle(SIGUSR2, 0);
  for (int round = 0; round < BUSY; ++round) {
    long action[4] = {1, 1, 1, 1};
    wrong += ask_signal(SIGUSR1, action) || action[0] || action[1] || action[2] || action[3];
    wrong += ask_signal(SIGUSR2, action) || action[0] != (long)note;
    wrong += ask_signal(0, action) != -EINVAL || ask_signal(65, action) != -EINVAL;
    wrong += ask_signal(SIGUSR1, (long*)8) != -EFAULT || ask_signal(SIGUSR1, (long*)closed) != -EFAULT;
  }
  printf("questions about signals: %ld wrong\n", wrong);
}

static void* advance_often(void* fd) {
  for (int round = 0; round < 5 * BUSY; ++round) advance(*(int*)fd);
  return NULL;
}

/* Each call moves the position by one, so none may be lost or made twice. */
static void exactly_once(void) {
  int fd = open("position", O_CREAT | O_RDWR, 0600);
  pthread_t threads[4];
  for (int i = 0; i < 4; ++i) pthread_create(&threads[i], NULL, advance_often, &fd);
  for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL);
  printf("threads: %ld calls\n", lseek(fd, 0, SEEK_CUR));

  long calls = lseek(fd, 0, SEEK_CUR), wrong = 0;
  handle(SIGALRM, 0);
  for (int round = 1; round <= 20; ++round) {
    ualarm(2000, 0);
    in_own_code = 1;
    while (caught < round) wrong += advance(fd) != ++calls;
    in_own_code = 0;
  }
  printf("under signals: %ld wrong, strayed %d\n", wrong, strayed);
}

static void keep_busy(void) {
  char byte = 0;
  for (int round = 0; round < BUSY; ++round) {
    if (write(ends[1], &byte, 1) != 1 || read(ends[0], &byte, 1) != 1) abort();
  }
}

static void* write_after_signals(void* unused) {
  while (caught < 3) usleep(1000);
  return write(ends[1], "x", 1) == 1 ? unused : NULL;
}

static void waiting(void) {
  char byte;
  pthread_t other;
  sigset_t alarm_only;
  sigemptyset(&alarm_only);
  sigaddset(&alarm_only, SIGALRM);
  mkfifo("fifo", 0600);
  keep_busy();
  handle(SIGALRM, 0);
  tick_every(100000);
  printf("read: %s\n", read(ends[0], &byte, 1) < 0 ? strerror(errno) : "done");
  printf("open: %s\n", open("fifo", O_RDONLY) < 0 ? strerror(errno) : "done");

  handle(SIGALRM, SA_RESTART);
  pthread_sigmask(SIG_BLOCK, &alarm_only, NULL);
  pthread_create(&other, NULL, write_after_signals, NULL);
  pthread_sigmask(SIG_UNBLOCK, &alarm_only, NULL);
  printf("restarted read: %zd\n", read(ends[0], &byte, 1));
  pthread_join(other, NULL);
  tick_every(0);
}

static void long_transfers(void) {
  static char block[4 << 20];
  int short_ones = 0;
  keep_busy();
  for (int round = 0; round < 4; ++round) short_ones += getrandom(block, sizeof block, 0) != sizeof block;
  if (fork() == 0) {
    for (size_t left = sizeof block; left > 0;) left -= read(ends[0], block, left);
    _exit(0);
  }
  for (int round = 0; round < BUSY; ++round) call_then_return();
  short_ones += write(ends[1], block, sizeof block) != sizeof block;
  wait(NULL);
  printf("long transfers: %d short\n", short_ones);
}

static void children(void) {
  int status = 0;
  keep_busy();
  if (vfork() == 0) { /* NOLINT(bugprone-unsafe-functions, clang-analyzer-security.insecureAPI.vfork) */
    close(ends[0]);
    _exit(0);
  }
  wait(NULL);
  keep_busy();
  const pid_t parent = getpid();
  if (fork() == 0) {
    keep_busy();
    _exit(call_then_return() == parent && getpid() != parent ? 7 : 1);
  }
  wait(&status);
  printf("children: %d\n", WEXITSTATUS(status));
}

static void broken_pipe(void) {
  keep_busy();
  handle(SIGPIPE, 0);
  close(ends[0]);
  const char* outcome = write(ends[1], "x", 1) < 0 ? strerror(errno) : "done";
  printf("write: %s, caught %d by the writer %d\n", outcome, caught, catcher == gettid());
}

/* Code that a program has written, or shares with a file, stays as it is. */
static void own_code(void) {
  const size_t size = sites_end - sites_begin;
  const int fd = open("code", O_CREAT | O_RDWR, 0600);
  if (write(fd, sites_begin, size) < 0) abort();
  const char* const copies[] = {mmap(NULL, size, PROT_READ | PROT_EXEC, MAP_SHARED, fd, 0),
                                mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE, fd, 0)};
  for (int i = 0; i < 2; ++i) {
    long (*const call)(void) = (long (*)(void))(copies[i] + ((const char*)call_then_return - sites_begin));
    for (int round = 0; round < BUSY; ++round) call();
    printf("own code changed: %d\n", memcmp(copies[i], sites_begin, size) != 0);
  }

  char* const code = mmap(NULL, size, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);
  const long offset = (const char*)call_then_return - sites_begin;
  for (int round = 0; round < BUSY; ++round) ((long (*)(void))(code + offset))();
  char* const room = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* const moved = mremap(code, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, room);
  printf("moved code works: %d\n", ((long (*)(void))(moved + offset))() == getppid());
}

int main(int argc, char** argv) {
  (void)argv;
  setlinebuf(stdout);
  if (pipe(ends) < 0) return 1;
  own_code();
  registers_and_flags();
  if (argc > 1)
    return printf("redirected: %d\n", sites_begin[after_flags_call - sites_begin - 2] != 0x0f) < 0;
  other_ways_in();
  signals_beside_faults();
  signal_questions();
  exactly_once();
  waiting();
  long_transfers();
  children();
  broken_pipe();
  return 0;
}
