/* The decision on a file: spell its path, run the automaton over it, and report. */
#pragma once

#include "bpf/labels.bpf.h"

enum {
  PATH_END = CORDON_MAX_PATH + 1,
  MAX_NAME = 255,
  MAX_CLIMB = 8192, /* names, mounts and retries */
  SCRATCH_SLOTS = 256,
};

/* The loops keep their state in the scratch slot, whose content the verifier does not track. On the stack,
 * newer verifiers would follow every value that it can take. */
struct climb {
  struct vfsmount* mount; /* null in the private file system, whose paths start at its own root */
  struct dentry* dentry;
  struct vfsmount* root_mount;
  struct dentry* root;
  struct cordon_tables tables;
  __u32 start;
  __u32 state;
  __u32 folder_state; /* before the last slash */
  __u32 resolved;
};

/* A path does not fit on the stack, and a program can be preempted, so space for each CPU would not be
 * private. A decision claims one of these instead. */
struct scratch {
  __u64 claimed;
  struct climb climb;
  char text[PATH_END]; /* the path ends where this does */
  struct cordon_event event;
  char slack[PATH_END]; /* the verifier bounds a start and a length, but not their sum */
};

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, SCRATCH_SLOTS);
  __type(key, __u32);
  __type(value, struct scratch);
} scratches SEC(".maps");

struct question {
  struct vfsmount* mount; /* without one, a host file is unresolved */
  struct dentry* dentry;
  enum cordon_operation operation;
  const struct file* outlet; /* that is being opened for writing */
  unsigned named_from;       /* the state of anything that is getting this name */
  unsigned moved_from;       /* the state of a folder that is moving here */
  bool places_link;          /* a symbolic link is arriving here */
  bool private_only;
  bool forbidden; /* whatever the policy says */
  /* These come back with the answer. */
  bool resolved;
  unsigned state;
  unsigned folder_state;
};

static __always_inline unsigned type_of(const struct dentry* dentry) {
  return BPF_CORE_READ(dentry, d_inode, i_mode) & S_IFMT;
}

static __always_inline struct mount* mount_of(const struct vfsmount* mount) {
  return CONTAINER(mount, struct mount, mnt);
}

static __always_inline const struct fs_struct* current_fs(void) {
  const struct task_struct* task = (void*)bpf_get_current_task();
  return BPF_CORE_READ(task, fs);
}

static __always_inline bool is_private(const struct cordon_cell* cell, const struct dentry* dentry) {
  return BPF_CORE_READ(dentry, d_sb, s_dev) == cell->private_device;
}

static __always_inline bool is_nameless(const struct dentry* dentry) {
  return BPF_CORE_READ(dentry, d_sb, s_flags) & SB_NOUSER;
}

static __always_inline bool is_in_proc(const struct dentry* dentry) {
  return BPF_CORE_READ(dentry, d_sb, s_magic) == PROC_SUPER_MAGIC;
}

/* Returns whether it got the slot. */
__noinline int claim_slot(__u32 slot) {
  struct scratch* scratch = bpf_map_lookup_elem(&scratches, &slot);
  return scratch && __sync_val_compare_and_swap(&scratch->claimed, 0, 1) == 0;
}

static __always_inline __u32 slot_at(__u32 first, __u32 index) { return (first + index) % SCRATCH_SLOTS; }

static long claim_step(__u32 index, const __u32* first) {
  return index == SCRATCH_SLOTS ? 1 : stop_if(claim_slot(slot_at(*first, index)));
}

/* Returns the slot, or SCRATCH_SLOTS if all are taken. */
static __always_inline __u32 claim_scratch(void) {
  __u32 first = bpf_get_smp_processor_id();
  /* One step more than there are slots tells success at the last slot from failure. */
  const long steps = bpf_loop(SCRATCH_SLOTS + 1, claim_step, &first, 0);
  return steps > 0 && steps <= SCRATCH_SLOTS ? slot_at(first, steps - 1) : SCRATCH_SLOTS;
}

/* Goes up one name or one mount. Returns 1 to stop, and sets `resolved` only at the root. */
static long climb_step(__u32 index, struct scratch** context) {
  struct scratch* scratch = *context;
  struct climb* climb = &scratch->climb;
  struct dentry* dentry = climb->dentry;
  struct vfsmount* vfsmount = climb->mount;
  if (dentry == climb->root && vfsmount == climb->root_mount) {
    climb->resolved = true;
    return 1;
  }
  if (dentry == BPF_CORE_READ(vfsmount, mnt_root)) {
    struct mount* mount = mount_of(vfsmount);
    struct mount* parent = BPF_CORE_READ(mount, mnt_parent);
    climb->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
    climb->mount = __builtin_preserve_access_index(&parent->mnt);
    return parent == mount ? 1 : 0;
  }

  const unsigned version = BPF_CORE_READ(dentry, d_seq.seqcount.sequence);
  struct dentry* parent = BPF_CORE_READ(dentry, d_parent);
  if (parent == dentry && dentry == BPF_CORE_READ(dentry, d_sb, s_root)) return 1; /* outside the mount */
  const __u32 length = BPF_CORE_READ(dentry, d_name.len);
  if (length > MAX_NAME || length + 1 >= climb->start) return 1;
  __u64 start = climb->start - length - 1;
  barrier_var(start); /* or the mask, which only the verifier needs, is optimised away */
  char* slash = &scratch->text[start & (PATH_END - 1)];
  *slash = '/';
  const long failed = bpf_probe_read_kernel(slash + 1, length & MAX_NAME, BPF_CORE_READ(dentry, d_name.name));
  /* A rename may have torn the name: read it again. */
  if (failed || version & 1 || version != BPF_CORE_READ(dentry, d_seq.seqcount.sequence)) return 0;
  climb->start = start;
  climb->dentry = parent;
  return parent == dentry ? 1 : 0;
}

static long match_step(__u32 index, struct scratch** context) {
  struct climb* climb = &(*context)->climb;
  const char byte = (*context)->text[(climb->start + index) % PATH_END];
  if (byte == '/') climb->folder_state = climb->state;
  climb->state = cordon_step(&climb->tables, climb->state, byte);
  return climb->state || climb->folder_state ? 0 : 1;
}

/* Leaves the path in `scratch`, with the automaton's state after it. The state is 0 if it is unresolved. */
__noinline int trace_path(const struct cordon_cell* cell, const struct question* question, __u32 slot) {
  struct scratch* scratch = bpf_map_lookup_elem(&scratches, &slot);
  if (!cell || !question || !scratch) return 0;
  struct dentry* dentry = question->dentry;
  const bool in_private = is_private(cell, dentry);
  struct climb* climb = &scratch->climb;
  *climb = (struct climb){.dentry = dentry, .tables = {policy_of(cell)}, .start = PATH_END};
  if (in_private) {
    climb->root = BPF_CORE_READ(dentry, d_sb, s_root);
  } else {
    const struct fs_struct* fs = current_fs();
    climb->mount = question->mount;
    climb->root_mount = BPF_CORE_READ(fs, root.mnt);
    climb->root = BPF_CORE_READ(fs, root.dentry);
  }
  const unsigned start = cordon_start(&climb->tables, in_private);
  bpf_loop(MAX_CLIMB, climb_step, &scratch, 0);
  if (!climb->resolved) return 0;
  climb->state = start;
  bpf_loop(PATH_END - climb->start, match_step, &scratch, 0);
  return 0;
}

__noinline int decide(const struct cordon_cell* cell, const struct question* question,
                      struct cordon_verdict* verdict) {
  if (!cell || !question || !verdict) return 0;
  const struct cordon_tables tables = {policy_of(cell)};
  const struct dentry* dentry = question->dentry;
  const unsigned state = question->state;
  *verdict = (struct cordon_verdict){CORDON_RULE_DEFAULT_DENY};
  if (question->private_only && !is_private(cell, dentry)) return 0;
  if (question->forbidden || is_in_proc(dentry) || is_nameless(dentry)) return 0;
  if (!question->resolved) {
    verdict->rule = CORDON_RULE_UNRESOLVED;
    return 0;
  }
  const bool is_folder = type_of(dentry) == S_IFDIR;
  const struct cordon_verdict by_path =
      question->operation == CORDON_OP_STAT
          ? cordon_decide_status(&tables, question->folder_state, state, is_folder)
          : cordon_decide_path(&tables, state, question->operation, is_folder);
  if (by_path.allowed) {
    verdict->rule = CORDON_RULE_SAFEGUARD;
    if (question->places_link && !cordon_may_place_link(&tables, state)) return 0;
    if (question->named_from && !cordon_may_rename(&tables, question->named_from, state)) return 0;
    if (question->moved_from && !cordon_may_move_folder(&tables, question->moved_from, state)) return 0;
  }
  *verdict = by_path;
  return 0;
}

/* The one decision on files. Returns whether the operation may go on. */
__noinline int permits(struct cordon_cell* cell, struct question* question) {
  if (!cell || !question) return false;
  struct dentry* dentry = question->dentry;
  if (is_nameless(dentry) && question->operation != CORDON_OP_EXEC) return true;

  const __u32 slot = claim_scratch();
  struct scratch* scratch = bpf_map_lookup_elem(&scratches, &slot);
  if (!scratch) {
    __sync_fetch_and_add(&cell->events, 1); /* it shows as lost */
    return false;
  }
  trace_path(cell, question, slot);
  question->resolved = scratch->climb.resolved;
  question->state = scratch->climb.state;
  question->folder_state = scratch->climb.folder_state;
  struct cordon_verdict verdict;
  decide(cell, question, &verdict);
  struct marked_use use = {.tables = scratch->climb.tables, .file = (__u64)question->outlet};
  use.marks = cordon_path_marks(&use.tables, question->state, question->operation);
  const unsigned labels = heed_marks(cell, &use, &verdict);
  scratch->event =
      (struct cordon_event){.operation = question->operation, .target = CORDON_TARGET_PATH, .labels = labels};
  __u64 start = (scratch->climb.start - 1) % PATH_END + 1; /* unchanged, but now the verifier bounds it */
  barrier_var(start);
  report(cell, verdict, &scratch->event, scratch->text + start, PATH_END - start + sizeof scratch->event);
  __sync_lock_test_and_set(&scratch->claimed, 0);
  return verdict.allowed;
}

static __always_inline bool permits_path(struct cordon_cell* cell, const struct path* path,
                                         enum cordon_operation operation) {
  struct question question = {BPF_CORE_READ(path, mnt), BPF_CORE_READ(path, dentry), operation};
  return permits(cell, &question);
}
