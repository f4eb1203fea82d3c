/* Takes the cell's prepared answers. If this faults on a program's pointer while in the stub, the cell
 * rewinds the call and makes it in the usual way. */
#include "vmm/guest/answers.h"

#include <asm/ioctls.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

typedef volatile struct cordon_answers* Answers;

enum { UNANSWERED = -4096 };

static long copy_out(uint64_t to, const volatile void* from, uint64_t size) {
  uint64_t left = size;
  __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(left) : : "memory");
  return (long)size;
}

static bool offered(Answers answers, enum cordon_answer kind) { return answers->offer.kinds & kind; }

static long give_status(Answers answers, uint64_t to) {
  if (!offered(answers, CORDON_ANSWER_STATUS)) return UNANSWERED;
  copy_out(to, &answers->offer.status, sizeof answers->offer.status);
  return 0;
}

/* A short read tells a program that no more is waiting, so only the end of a file may cause one. */
static long give_bytes(Answers answers, uint64_t to, uint64_t wanted, uint64_t* state) {
  const uint64_t taken = *state & CORDON_ANSWERS_TAKEN, left = answers->offer.size - taken;
  if (wanted == 0 || wanted > INT32_MAX || left > CORDON_ANSWERS_CAPACITY) return UNANSWERED;
  if (wanted > left && !offered(answers, CORDON_ANSWER_END)) return UNANSWERED;
  const uint64_t size = wanted < left ? wanted : left;
  *state += size;
  return copy_out(to, answers->bytes + taken, size);
}

static long answer(Answers answers, const volatile struct cordon_stub_registers* call, uint64_t* state) {
  switch (call->rax) {
    case SYS_read:
      return give_bytes(answers, call->rsi, call->rdx, state);
    case SYS_recvfrom:
      if (!offered(answers, CORDON_ANSWER_RECEIVE) || (call->r10 & ~MSG_DONTWAIT) || call->r8)
        return UNANSWERED;
      return give_bytes(answers, call->rsi, call->rdx, state);
    case SYS_fstat:
      return give_status(answers, call->rsi);
    case SYS_newfstatat:
      return call->r10 == AT_EMPTY_PATH && !*(const char*)call->rsi ? give_status(answers, call->rdx)
                                                                    : UNANSWERED;
    case SYS_lseek:
      if (!offered(answers, CORDON_ANSWER_POSITION) || call->rsi || call->rdx != SEEK_CUR) return UNANSWERED;
      return (long)(*state & CORDON_ANSWERS_TAKEN);
    case SYS_ioctl:
      return call->rsi == TCGETS ? -ENOTTY : UNANSWERED;
    case SYS_close:
      *state |= CORDON_ANSWERS_CLOSED;
      return offered(answers, CORDON_ANSWER_CLOSE) ? 0 : UNANSWERED;
    default:
      return UNANSWERED;
  }
}

static bool tell_signal_action(Answers answers, volatile struct cordon_stub_registers* call) {
  static const uint64_t zeroes[4];
  const uint64_t bit = call->rdi - 1;
  if (bit >= 64 || !(answers->untouched_signals >> bit & 1)) return false;
  if (call->rsi || !call->rdx || call->r10 != sizeof answers->untouched_signals) return false;
  copy_out(call->rdx, zeroes, sizeof zeroes);
  call->rax = 0;
  return true;
}

bool take_answer(Answers answers, volatile struct cordon_stub_registers* call) {
  if (call->rax == SYS_getpid) {
    const uint64_t id = answers->process_id;
    if (id) call->rax = id;
    return id != 0;
  }
  if (call->rax == SYS_rt_sigaction) return tell_signal_action(answers, call);
  uint64_t before = answers->state, after = before;
  if (!before || (before & CORDON_ANSWERS_CLOSED) || (int)call->rdi != answers->offer.fd) return false;
  const long result = answer(answers, call, &after);
  if (result == UNANSWERED) return false;
  /* The cell may have withdrawn the offer meanwhile, for another thread. */
  if (!__atomic_compare_exchange_n(&answers->state, &before, after, false, __ATOMIC_SEQ_CST,
                                   __ATOMIC_SEQ_CST))
    return false;
  call->rax = result;
  return true;
}
