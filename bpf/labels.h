/* Labels and restrictions: the part of the matcher that depends on what an action has already done.
 *
 * A path or peer has marks: the labels that using it gives, and the restrictions that close it. A restriction
 * binds once all of its labels are held. A file or socket that was opened while its restriction did not bind
 * is an outlet. A call in progress or a mapping can send through an outlet at any time, so no check on later
 * calls would close it. Instead, the label that would make its restriction bind is withheld while it is open.
 */
#pragma once

#include "bpf/matcher.h"

enum { CORDON_MAX_LABELS = 32, CORDON_MAX_RESTRICTIONS = 32, CORDON_MAX_MARKED_PEERS = 1024 };

/* The table at CORDON_LABEL_TABLE. Sets of labels and of restrictions are bit masks. */
enum cordon_label_word {
  CORDON_LABELS_RESTRICTION_COUNT,
  CORDON_LABELS_TRIALS,     /* the restrictions of report-only ceilings */
  CORDON_LABELS_NETWORK,    /* those that close the network */
  CORDON_LABELS_FIRST_RULE, /* each restriction has two rules: for what it closes, and for a withheld label */
  CORDON_LABELS_PEER_COUNT,
  CORDON_LABELS_AFTER, /* each restriction's labels */
  CORDON_LABELS_PEERS = CORDON_LABELS_AFTER + CORDON_MAX_RESTRICTIONS,
};

enum cordon_marked_peer_word {
  CORDON_PEER_ADDRESS = 0,
  CORDON_PEER_MASK = 4,
  CORDON_PEER_IS_IPV4 = 8,
  CORDON_PEER_LABELS,
  CORDON_PEER_EXCEPTED, /* from these restrictions */
  CORDON_PEER_WORDS,
};

struct cordon_marks {
  unsigned labels;
  unsigned restrictions;
};

/* One cell's state, which its enforcer and the controller both change, atomically. */
struct cordon_label_state {
  /* The labels held, and above them a count of the outlets ever opened. Whoever opens one counts it in
   * `outlets` first and then adds CORDON_OUTLET_OPENED here. So either they see a new label, or whoever is
   * adding that label finds this word changed, looks again and sees the outlet. */
  unsigned long long word;
  unsigned long long owner; /* tells a state from an earlier one in the same place */
  unsigned outlets[CORDON_MAX_RESTRICTIONS];
};

#define CORDON_OUTLET_OPENED (1ULL << 32)

CORDON_INLINE unsigned cordon_label_word(const struct cordon_tables* tables, unsigned index) {
  const unsigned table = cordon_word(tables, CORDON_LABEL_TABLE);
  return table ? cordon_word(tables, table + index) : 0;
}

CORDON_INLINE struct cordon_marks cordon_path_marks(const struct cordon_tables* tables, unsigned state,
                                                    enum cordon_operation operation) {
  struct cordon_marks marks = {0, 0};
  if (operation == CORDON_OP_READ || operation == CORDON_OP_LIST || operation == CORDON_OP_WRITE ||
      operation == CORDON_OP_TRUNCATE || operation == CORDON_OP_EXEC) {
    marks.labels = cordon_row(tables, state, CORDON_ROW_LABELS);
  }
  if (operation == CORDON_OP_EXEC) {
    marks.restrictions = cordon_row(tables, state, CORDON_ROW_EXEC_RESTRICTIONS);
  } else if (cordon_needs_write(operation)) {
    marks.restrictions = cordon_row(tables, state, CORDON_ROW_WRITE_RESTRICTIONS);
  }
  return marks;
}

/* For a rename or link. A file must not lose a label by it, nor be written under one name and read under a
 * restricted one. A copy does the same job, and is judged like any other read and write. */
CORDON_INLINE int cordon_may_rename(const struct cordon_tables* tables, unsigned from, unsigned to) {
  const unsigned differ = cordon_row(tables, from, CORDON_ROW_WRITE_RESTRICTIONS) ^
                          cordon_row(tables, to, CORDON_ROW_WRITE_RESTRICTIONS);
  return cordon_row(tables, from, CORDON_ROW_LABELS) == cordon_row(tables, to, CORDON_ROW_LABELS) && !differ;
}

/* Start from no labels and CORDON_LABELS_NETWORK, and apply each entry. */
CORDON_INLINE void cordon_mark_peer(const struct cordon_tables* tables, unsigned index,
                                    const unsigned address[4], struct cordon_marks* marks) {
  const unsigned peer =
      cordon_word(tables, CORDON_LABEL_TABLE) + CORDON_LABELS_PEERS + index * CORDON_PEER_WORDS;
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned mask = cordon_word(tables, peer + CORDON_PEER_MASK + i);
    if ((address[i] & mask) != cordon_word(tables, peer + CORDON_PEER_ADDRESS + i)) return;
  }
  const unsigned is_ipv4 = !address[0] && !address[1] && address[2] == 0xffff0000;
  if (is_ipv4 != cordon_word(tables, peer + CORDON_PEER_IS_IPV4)) return;
  marks->labels |= cordon_word(tables, peer + CORDON_PEER_LABELS);
  marks->restrictions &= ~cordon_word(tables, peer + CORDON_PEER_EXCEPTED);
}

/* The restrictions that would make an outlet of a file or socket with these marks. */
CORDON_INLINE unsigned cordon_outlet_restrictions(const struct cordon_tables* tables,
                                                  struct cordon_marks marks) {
  return marks.restrictions & ~cordon_label_word(tables, CORDON_LABELS_TRIALS);
}

/* Returns whether restriction `index` refuses a use of something with these marks, and if it refuses or
 * watches the use, sets the verdict. `open` has the restrictions that have an outlet. */
CORDON_INLINE int cordon_match_restriction(const struct cordon_tables* tables, unsigned index, unsigned held,
                                           unsigned open, struct cordon_marks marks,
                                           struct cordon_verdict* verdict) {
  const unsigned bit = 1U << (index % CORDON_MAX_RESTRICTIONS);
  const unsigned missing = cordon_label_word(tables, CORDON_LABELS_AFTER + index) & ~held;
  if (missing & ~marks.labels) return 0;
  if (!(bit & (missing ? marks.restrictions | open : marks.restrictions))) return 0;
  const int is_trial = (bit & cordon_label_word(tables, CORDON_LABELS_TRIALS)) != 0;
  verdict->rule = cordon_label_word(tables, CORDON_LABELS_FIRST_RULE) + 2 * index + (missing != 0);
  verdict->allowed = is_trial;
  verdict->watched = is_trial;
  return !is_trial;
}

#ifdef __cplusplus
/* The loops around the steps above. BPF writes its own with bpf_loop. */
inline cordon_marks cordon_peer_marks(const cordon_tables* tables, const unsigned address[4]) {
  cordon_marks marks = {0, cordon_label_word(tables, CORDON_LABELS_NETWORK)};
  const unsigned count = cordon_label_word(tables, CORDON_LABELS_PEER_COUNT);
  for (unsigned i = 0; i < count && i < CORDON_MAX_MARKED_PEERS; ++i)
    cordon_mark_peer(tables, i, address, &marks);
  return marks;
}

/* `verdict` is that of the policy's other rules. A restriction never grants. */
inline cordon_verdict cordon_restrict(const cordon_tables* tables, cordon_verdict verdict, unsigned held,
                                      unsigned open, cordon_marks marks) {
  if (!verdict.allowed || !(marks.labels | marks.restrictions)) return verdict;
  const unsigned count = cordon_label_word(tables, CORDON_LABELS_RESTRICTION_COUNT);
  for (unsigned i = 0; i < count && i < CORDON_MAX_RESTRICTIONS; ++i) {
    if (cordon_match_restriction(tables, i, held, open, marks, &verdict)) break;
  }
  return verdict;
}
#endif
