/* Which cell a task belongs to, what its policy says, and how a verdict is reported. */
#pragma once

#include "bpf/kernel.bpf.h"
#include "bpf/maps.h"

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 16384);
  __type(key, __u32);
  __type(value, struct cordon_cell);
} cells SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 131072);
  __type(key, struct cordon_chunk_key);
  __type(value, struct cordon_chunk);
} chunks SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __uint(max_entries, 65536);
  __type(key, struct cordon_action_key);
  __type(value, __u64);
} action_policies SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF); /* the loader sets its size */
} ring SEC(".maps");

/* Functions that are not static are verified once a program, not once a call, which keeps loading quick. The
 * verifier then takes their pointer arguments for possibly null. */
__noinline unsigned policy_word(__u64 policy, unsigned index) {
  const struct cordon_chunk_key key = {policy, index / CORDON_CHUNK_WORDS};
  const struct cordon_chunk* chunk = bpf_map_lookup_elem(&chunks, &key);
  __u64 offset = index % CORDON_CHUNK_WORDS;
  barrier_var(offset); /* the verifier cannot bound a remainder, so the check below has to stay */
  return chunk && offset < CORDON_CHUNK_WORDS ? chunk->words[offset] : 0;
}

/* A loop's step must return 0 or 1. The verifier cannot tell that such a function does. A newer compiler can,
 * and would drop the test. */
static __always_inline long stop_if(long answer) {
  barrier_var(answer);
  return answer ? 1 : 0;
}

struct cordon_tables {
  __u64 policy;
};

static __always_inline unsigned cordon_word(const struct cordon_tables* tables, unsigned index) {
  return policy_word(tables->policy, index);
}

#include "bpf/matcher.h"

static __always_inline const struct pid_namespace* namespace_of(const struct pid* pid) {
  const __u64 offset = (__u64)BPF_CORE_READ(pid, level) * bpf_core_type_size(struct upid);
  const struct upid* innermost = (const void*)pid + bpf_core_field_offset(struct pid, numbers) + offset;
  return BPF_CORE_READ(innermost, ns);
}

/* Overlayfs repeats on its layers a call that has been judged, with the credentials of whoever mounted it. A
 * cell has no capability, so it can never borrow such credentials itself. */
static __always_inline bool is_inner_call(const struct task_struct* task) {
  const struct cred* borrowed = BPF_CORE_READ(task, cred);
  __u32 capabilities = 0;
  if (borrowed != BPF_CORE_READ(task, real_cred)) {
    bpf_core_read(&capabilities, sizeof capabilities, &borrowed->cap_effective);
  }
  return capabilities & CAP_SYS_ADMIN_BIT;
}

/* Null unless a cell is asking on its own behalf. */
static __always_inline struct cordon_cell* current_cell(void) {
  const struct task_struct* task = bpf_get_current_task_btf();
  if (task->thread_pid->level == 0) return NULL;
  if (is_inner_call(task)) return NULL;
  const struct pid_namespace* space = namespace_of(BPF_CORE_READ(task, thread_pid));
  const __u32 key = BPF_CORE_READ(space, ns.inum);
  struct cordon_cell* cell = bpf_map_lookup_elem(&cells, &key);
  /* The reaper can pass to a younger thread of process 1, but their leader's start never changes. */
  return cell && BPF_CORE_READ(space, child_reaper, group_leader, start_time) <= cell->bound_at ? cell : NULL;
}

/* Which action of a session the task acts for, or 0. The cell keeps that in the host thread's GS base, which
 * new threads and processes inherit and no guest can reach. */
static __always_inline __u64 current_action(void) { return bpf_get_current_task_btf()->thread.gsbase; }

static __always_inline __u64 policy_of(const struct cordon_cell* cell) {
  const struct cordon_action_key key = {cell->cookie, current_action()};
  const __u64* own = key.action ? bpf_map_lookup_elem(&action_policies, &key) : NULL;
  return own ? *own : cell->policy;
}

/* The loader runs this to add an entry, since a time namespace could shift its own clock. */
SEC("syscall") int bind_cell(const struct cordon_binding* asked) {
  struct cordon_binding binding = *asked;
  binding.cell.bound_at = bpf_ktime_get_ns();
  return bpf_map_update_elem(&cells, &binding.key, &binding.cell, BPF_NOEXIST);
}

static __always_inline const struct pt_regs* current_registers(void) {
  return (void*)bpf_task_pt_regs(bpf_get_current_task_btf());
}

static __always_inline long current_system_call(void) {
  const struct pt_regs* registers = current_registers();
  return BPF_CORE_READ(registers, orig_ax);
}

/* `event` is the end of `record`. The verdict stands whether or not the ring has room. */
static __always_inline void report(struct cordon_cell* cell, struct cordon_verdict verdict,
                                   struct cordon_event* event, void* record, __u64 size) {
  enum { QUIET = 64 };
  if (verdict.allowed && !verdict.watched) return;
  /* Half of the ring is kept for quiet actions, so that a flood loses its own events first. */
  if (__sync_fetch_and_add(&cell->events, 1) >= QUIET &&
      bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > bpf_ringbuf_query(&ring, BPF_RB_RING_SIZE) / 2) {
    return;
  }
  event->cookie = cell->cookie;
  event->action = current_action();
  event->time = bpf_ktime_get_ns();
  event->rule = verdict.rule;
  event->allowed = verdict.allowed;
  bpf_ringbuf_output(&ring, record, size, 0);
}

/* Defines the program `name` for `hook`. Its body sees `cell`, and returns whether the call may go on.
 * userspace/enforce/hooks.cpp checks the parameters against the running kernel's. */
#define VARIANT(name, hook, ...)                                                                \
  static __always_inline bool name##_permits(void* ctx, __VA_ARGS__, struct cordon_cell* cell); \
  SEC("lsm/" #hook) int name(unsigned long long* ctx) {                                         \
    struct cordon_cell* cell = current_cell();                                                  \
    return !cell || name##_permits(___bpf_ctx_cast(__VA_ARGS__), cell) ? 0 : -CORDON_REFUSED;   \
  }                                                                                             \
  static __always_inline bool name##_permits(void* ctx, __VA_ARGS__, struct cordon_cell* cell)

#define HOOK(hook, ...) VARIANT(hook, hook, __VA_ARGS__)
