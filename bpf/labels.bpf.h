/* Gives labels, heeds restrictions and counts outlets, as labels.h describes. */
#pragma once

#include "bpf/cell.bpf.h"
#include "bpf/labels.h"

/* The controller maps this, to read a cell's labels and to give those of tools and hosts. */
struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(map_flags, BPF_F_MMAPABLE);
  __uint(max_entries, CORDON_LABEL_SLOTS);
  __type(key, __u32);
  __type(value, struct cordon_label_state);
} label_states SEC(".maps");

struct outlet {
  __u64 owner;
  __u32 slot;
  __u32 restrictions;
};

/* By the address of the struct file, which every descriptor and call in progress keeps alive. */
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 65536);
  __type(key, __u64);
  __type(value, struct outlet);
} outlets SEC(".maps");

/* Until a cell has opened one, no close on the host need look in that map. */
static bool has_had_outlet;

/* A use of a file or peer that the other rules allow. */
struct marked_use {
  struct cordon_tables tables;
  struct cordon_marks marks;
  __u64 file; /* that stays open for sending, if any */
  __u32 slot;
  /* These come back with the answer. */
  __u32 gained;
  struct cordon_verdict verdict;
};

/* Slot 0 is for a cell that can hold no label. */
static __always_inline struct cordon_label_state* label_state(__u32 slot) {
  return slot ? bpf_map_lookup_elem(&label_states, &slot) : NULL;
}

__noinline int count_outlet(__u32 slot, __u32 restrictions, int change) {
  struct cordon_label_state* state = label_state(slot);
  if (!state) return 0;
#pragma nounroll
  for (__u64 i = 0; i < CORDON_MAX_RESTRICTIONS; ++i) {
    __sync_fetch_and_add(&state->outlets[i], (restrictions >> i & 1) * change);
  }
  return 0;
}

__noinline unsigned open_restrictions(__u32 slot) {
  const struct cordon_label_state* state = label_state(slot);
  unsigned open = 0;
  if (!state) return 0;
#pragma nounroll
  for (__u64 i = 0; i < CORDON_MAX_RESTRICTIONS; ++i) {
    /* 1 unless the count is 0, with no branch for the verifier to follow. */
    __u64 negated = -(__u64) * (const volatile unsigned*)&state->outlets[i];
    barrier_var(negated);
    open |= negated >> 63 << i;
  }
  return open;
}

__noinline int match_restriction(struct marked_use* use, __u32 index, __u32 held, __u32 open) {
  return !use || cordon_match_restriction(&use->tables, index, held, open, use->marks, &use->verdict);
}

/* Returns whether the verdict still allows. */
__noinline int apply_restrictions(struct marked_use* use, __u32 held, __u32 open) {
  if (!use) return 0;
  const unsigned count = cordon_label_word(&use->tables, CORDON_LABELS_RESTRICTION_COUNT);
#pragma nounroll
  for (__u32 i = 0; i < CORDON_MAX_RESTRICTIONS; ++i) {
    if (i >= count || match_restriction(use, i, held, open)) break;
  }
  return use->verdict.allowed;
}

/* Returns false if there is no room. It counts before it marks the file, so that no thread finds a mark that
 * is not counted yet. */
__noinline int add_outlet(const struct marked_use* use, __u32 restrictions) {
  struct cordon_label_state* state = use ? label_state(use->slot) : NULL;
  if (!state) return 0;
  const __u64 key = use->file;
  const struct outlet unmarked = {state->owner, use->slot};
  has_had_outlet = true;
  bpf_map_update_elem(&outlets, &key, &unmarked, BPF_NOEXIST);
  struct outlet* outlet = bpf_map_lookup_elem(&outlets, &key);
  if (!outlet || outlet->owner != unmarked.owner) return 0;
  if (restrictions & ~outlet->restrictions) {
    count_outlet(unmarked.slot, restrictions, 1);
    count_outlet(unmarked.slot, __sync_fetch_and_or(&outlet->restrictions, restrictions) & restrictions, -1);
  }
  __sync_fetch_and_add(&state->word, CORDON_OUTLET_OPENED);
  return 1;
}

/* Returns false if another thread changed the state meanwhile. */
__noinline int try_use(struct marked_use* use) {
  struct cordon_label_state* state = use ? label_state(use->slot) : NULL;
  if (!state) return 0;
  const __u64 seen = *(const volatile __u64*)&state->word;
  const __u32 gained = use->marks.labels & ~(__u32)seen;
  if (!apply_restrictions(use, seen, gained ? open_restrictions(use->slot) : 0) || !gained) return 1;
  if (__sync_val_compare_and_swap(&state->word, seen, seen | gained) != seen) return 0;
  use->gained = gained;
  use->verdict.watched = true;
  return 1;
}

/* Narrows the verdict, and gives the labels if it still allows. */
__noinline int use_marks(struct marked_use* use) {
  enum { ATTEMPTS = 32 };
  if (!use) return 0;
  const struct cordon_label_state* state = label_state(use->slot);
  if (!apply_restrictions(use, state ? state->word : 0, 0)) return 0;
  if (!state && !use->marks.labels) return 0;
  const unsigned restrictions = use->file ? cordon_outlet_restrictions(&use->tables, use->marks) : 0;
  if (!restrictions || add_outlet(use, restrictions)) {
#pragma nounroll
    for (__u32 i = 0; i < ATTEMPTS; ++i) {
      if (try_use(use)) return 0;
    }
  }
  use->verdict = (struct cordon_verdict){CORDON_RULE_SAFEGUARD};
  return 0;
}

/* Returns the labels that it gave. */
static __always_inline unsigned heed_marks(const struct cordon_cell* cell, struct marked_use* use,
                                           struct cordon_verdict* verdict) {
  if (!verdict->allowed || !(use->marks.labels | use->marks.restrictions)) return 0;
  use->slot = cell->label_slot;
  use->verdict = *verdict;
  use_marks(use);
  *verdict = use->verdict;
  return use->gained;
}

/* For an outlet that may outlast its struct file: a mapping on overlayfs holds only the file underneath. */
static __always_inline void keep_outlet_for_ever(const struct file* file) {
  const __u64 key = (__u64)file;
  bpf_map_delete_elem(&outlets, &key);
}

/* Any task may be the last to hold a file. */
SEC("lsm/file_free_security") int file_free_security(unsigned long long* ctx) {
  if (!has_had_outlet) return 0;
  __u64 key = ctx[0];
  const struct outlet* found = bpf_map_lookup_elem(&outlets, &key);
  if (!found) return 0;
  const struct outlet outlet = *found;
  bpf_map_delete_elem(&outlets, &key);
  const struct cordon_label_state* state = label_state(outlet.slot);
  if (state && state->owner == outlet.owner) count_outlet(outlet.slot, outlet.restrictions, -1);
  return 0;
}
