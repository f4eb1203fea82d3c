/* Loaded into the interpreter ahead of libc, to take prepared answers without a `syscall` instruction. Under
 * PVM that instruction traps, and costs several microseconds even when the stub has the answer. */
#include <asm/ioctls.h>
#include <dlfcn.h>
#include <errno.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/guest/answers.h"

static struct cordon_answers* answers;

__attribute__((constructor)) static void find_answers(void) {
  answers = (struct cordon_answers*)(getauxval(AT_SYSINFO_EHDR) - CORDON_VDSO + CORDON_ANSWERS);
}

/* Returns the answer if there is one, and otherwise what libc's `name` does with the arguments. */
#define ANSWER_OR_CALL(name, number, second, third, fourth, ...)                               \
  struct cordon_stub_registers call = {                                                        \
      .rax = (number), .rdi = fd, .rsi = (uint64_t)(second), .rdx = (third), .r10 = (fourth)}; \
  if (answers && take_answer(answers, &call)) return (long)call.rax;                           \
  static __typeof__(name)* in_libc;                                                            \
  if (!in_libc) in_libc = dlsym(RTLD_NEXT, #name);                                             \
  return in_libc(__VA_ARGS__)

ssize_t read(int fd, void* buffer, size_t size) {
  ANSWER_OR_CALL(read, SYS_read, buffer, size, 0, fd, buffer, size);
}

ssize_t recv(int fd, void* buffer, size_t size, int flags) {
  ANSWER_OR_CALL(recv, SYS_recvfrom, buffer, size, flags, fd, buffer, size, flags);
}

off64_t lseek64(int fd, off64_t offset, int origin) {
  ANSWER_OR_CALL(lseek64, SYS_lseek, offset, origin, 0, fd, offset, origin);
}

int fstat64(int fd, struct stat64* status) { ANSWER_OR_CALL(fstat64, SYS_fstat, status, 0, 0, fd, status); }

int close(int fd) { ANSWER_OR_CALL(close, SYS_close, 0, 0, 0, fd); }

pid_t getpid(void) {
  const pid_t known = answers ? (pid_t)answers->process_id : 0;
  return known ? known : (pid_t)cordon_syscall(SYS_getpid, 0, 0, 0, 0);
}

int isatty(int fd) {
  struct cordon_stub_registers call = {.rax = SYS_ioctl, .rdi = fd, .rsi = TCGETS};
  long settings[8];
  if (!answers || !take_answer(answers, &call))
    call.rax = cordon_syscall(SYS_ioctl, fd, TCGETS, (long)settings, 0);
  errno = (int)-call.rax;
  return call.rax == 0;
}
