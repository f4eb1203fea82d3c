/* Signal delivery, in the cases that Python cannot reach. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

static volatile sig_atomic_t caught, on_alternate;
static volatile siginfo_t last;
static sigjmp_buf escape;
static char alternate[65536];
static int ends[2];

static void handle(int signal, void (*handler)(int, siginfo_t*, void*), int flags) {
  const struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
  sigaction(signal, &action, NULL);
}

static void note(int signal, siginfo_t* info, void* context) {
  last = *info;
  on_alternate = (char*)context >= alternate && (char*)context < alternate + sizeof alternate;
  __asm__ volatile("pxor %%xmm7, %%xmm7" ::: "xmm7");
  caught = signal;
}

static void note_and_escape(int signal, siginfo_t* info, void* context) {
  note(signal, info, context);
  siglongjmp(escape, 1);
}

static void note_and_feed(int signal, siginfo_t* info, void* context) {
  note(signal, info, context);
  caught = (int)write(ends[1], "x", 1);
}

static void unprotect(int signal, siginfo_t* info, void* context) {
  note(signal, info, context);
  mprotect((void*)((long)info->si_addr & -4096), 4096, PROT_READ | PROT_WRITE);
}

static void alarm_soon(void) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 200000}}, NULL); }

static void* spin(void* kept) {
  __asm__ volatile("movq %0, %%xmm7; 1: cmpl $0, %1; je 1b; movq %%xmm7, %0"
                   : "+r"(kept)
                   : "m"(caught)
                   : "xmm7");
  return kept;
}

static int overflow(volatile const char* below) {
  volatile char frame[1024] = {*below};
  return caught ? 0 : overflow(frame) + frame[1];
}

static void asynchronous(void) {
  pthread_t spinner;
  void* kept = NULL;
  handle(SIGUSR1, note, 0);
  pthread_create(&spinner, NULL, spin, (void*)42);
  usleep(100000);
  pthread_sigqueue(spinner, SIGUSR1, (union sigval){.sival_int = 7});
  pthread_join(spinner, &kept);
  printf("spinning thread: value %d, register %ld\n", last.si_value.sival_int, (long)kept);

  char byte = 0;
  handle(SIGALRM, note, 0);
  alarm_soon();
  printf("read interrupted: %d\n", pipe(ends) == 0 && read(ends[0], &byte, 1) < 0 && errno == EINTR);
  handle(SIGALRM, note_and_feed, SA_RESTART);
  alarm_soon();
  printf("read restarted: %zd\n", read(ends[0], &byte, 1));

  sigset_t blocked, before;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  sigprocmask(SIG_BLOCK, &blocked, &before);
  caught = 0;
  raise(SIGUSR1);
  printf("while blocked: %d\n", caught);
  sigsuspend(&before);
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  printf("after sigsuspend: %d, blocked again: %d\n", caught, sigismember(&blocked, SIGUSR1));
}

static void faults(void) {
  sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
  const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
  for (int i = 0; i < 5; ++i) handle(signals[i], note_and_escape, SA_ONSTACK);

  char* volatile null_page = (char*)24;
  if (!sigsetjmp(escape, 1)) *null_page = 1;
  printf("null: signal %d, code %d, at %p\n", caught, last.si_code, last.si_addr);
  if (!sigsetjmp(escape, 1)) __asm__ volatile("xor %%ecx, %%ecx; div %%ecx" ::: "eax", "ecx", "edx");
  printf("division: signal %d, code %d\n", caught, last.si_code);
  if (!sigsetjmp(escape, 1)) __asm__ volatile("ud2");
  printf("bad opcode: signal %d\n", caught);
  if (!sigsetjmp(escape, 1)) __asm__ volatile("int3");
  printf("breakpoint: signal %d\n", caught);
  caught = 0;
  if (!sigsetjmp(escape, 1)) overflow("");
  printf("overflow: signal %d, on the alternate stack: %d\n", caught, on_alternate);

  char* past_the_end = mmap(NULL, 4096, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
  if (!sigsetjmp(escape, 1)) caught = *(volatile unsigned char*)past_the_end;
  printf("past the end of a file: signal %d, exact: %d\n", caught, last.si_addr == past_the_end);

  handle(SIGSEGV, unprotect, 0);
  volatile char* guarded = mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  guarded[5000] = 9;
  printf("write resumed: %d, code %d, exact: %d\n", guarded[5000], last.si_code,
         last.si_addr == guarded + 5000);
}

int main(void) {
  asynchronous();
  faults();
  return 0;
}
