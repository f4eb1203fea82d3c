#include "vmm/view/label_board.hpp"

#include <fcntl.h>

namespace cordon::vmm {

LabelBoard::Use LabelBoard::use(cordon_verdict verdict, cordon_marks marks, bool opens_outlet) const {
  if (opens_outlet) __atomic_fetch_add(&state->word, CORDON_OUTLET_OPENED, __ATOMIC_SEQ_CST);
  for (unsigned long long seen = __atomic_load_n(&state->word, __ATOMIC_SEQ_CST);;) {
    const auto held = static_cast<unsigned>(seen);
    const unsigned gained = marks.labels & ~held;
    const cordon_verdict narrowed = cordon_restrict(&tables, verdict, held, gained ? open() : 0, marks);
    if (!narrowed.allowed || !gained) return {narrowed};
    if (__atomic_compare_exchange_n(&state->word, &seen, seen | gained, false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST))
      return {narrowed, gained};
  }
}

unsigned LabelBoard::open() const {
  unsigned restrictions = 0;
  const unsigned count = cordon_label_word(&tables, CORDON_LABELS_RESTRICTION_COUNT);
  for (unsigned i = 0; i < count && i < CORDON_MAX_RESTRICTIONS; ++i) {
    struct flock probe {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = i, .l_len = 1
    };
    const bool is_locked = locks >= 0 && (::fcntl(locks, F_OFD_GETLK, &probe) < 0 || probe.l_type != F_UNLCK);
    if (is_locked || __atomic_load_n(&state->outlets[i], __ATOMIC_SEQ_CST)) restrictions |= 1U << i;
  }
  return restrictions;
}

}  // namespace cordon::vmm
