/* Opening, creating, moving and removing files, and running them. */
#pragma once

#include "bpf/path.bpf.h"

static __always_inline struct question about_file(const struct file* file, enum cordon_operation operation) {
  return (struct question){BPF_CORE_READ(file, f_path.mnt), BPF_CORE_READ(file, f_path.dentry), operation};
}

static __always_inline struct question about_entry(const struct path* folder, struct dentry* entry,
                                                   enum cordon_operation operation) {
  return (struct question){BPF_CORE_READ(folder, mnt), entry, operation};
}

static __always_inline bool permits_entry(struct cordon_cell* cell, const struct path* folder,
                                          struct dentry* entry, enum cordon_operation operation) {
  struct question question = about_entry(folder, entry, operation);
  return permits(cell, &question);
}

/* The cell makes the guest's /proc from the `stat` files of its own tasks. Nothing else in procfs opens. */
static __always_inline bool is_own_task_stat(const struct dentry* dentry) {
  if (!is_in_proc(dentry)) return false;
  char name[6] = {};
  bpf_probe_read_kernel_str(name, sizeof name, BPF_CORE_READ(dentry, d_name.name));
  if (name[0] != 's' || name[1] != 't' || name[2] != 'a' || name[3] != 't' || name[4]) return false;
  const struct proc_inode* inode = CONTAINER(BPF_CORE_READ(dentry, d_inode), struct proc_inode, vfs_inode);
  const struct task_struct* task = (void*)bpf_get_current_task();
  return namespace_of(BPF_CORE_READ(inode, pid)) == namespace_of(BPF_CORE_READ(task, thread_pid));
}

HOOK(file_open, struct file* file) {
  const unsigned flags = BPF_CORE_READ(file, f_flags);
  struct question question = about_file(file, CORDON_OP_READ);
  struct dentry* dentry = question.dentry;
  if (flags & __O_TMPFILE) {
    question.operation = CORDON_OP_CREATE;
    question.dentry = BPF_CORE_READ(dentry, d_parent);
  } else if ((flags & O_ACCMODE) != O_RDONLY) {
    question.operation = CORDON_OP_WRITE;
  } else if (flags & O_TRUNC) {
    question.operation = CORDON_OP_TRUNCATE;
  } else if (flags & (FASYNC | OPEN_FOR_EXECVE)) {
    /* A cell loads programs itself, and marks their opens with O_ASYNC. It never calls execve. */
    question.operation = CORDON_OP_EXEC;
    question.forbidden = flags & OPEN_FOR_EXECVE;
  } else if (type_of(dentry) == S_IFDIR) {
    question.operation = CORDON_OP_LIST;
  } else if (is_own_task_stat(dentry)) {
    return true;
  }
  if ((flags & O_ACCMODE) != O_RDONLY) question.outlet = file;
  return permits(cell, &question);
}

HOOK(mmap_file, struct file* file, unsigned long requested, unsigned long protection, unsigned long flags) {
  enum { SHARED = 1 };
  if (file && (flags & SHARED)) keep_outlet_for_ever(file);
  if (!file || !(protection & PROT_EXEC)) return true;
  struct question question = about_file(file, CORDON_OP_EXEC);
  return permits(cell, &question);
}

HOOK(path_notify, const struct path* path) {
  const bool is_folder = type_of(BPF_CORE_READ(path, dentry)) == S_IFDIR;
  return permits_path(cell, path, is_folder ? CORDON_OP_LIST : CORDON_OP_READ);
}

/* file_open has refused and reported every execve. This holds even if a kernel stops marking that open. */
HOOK(bprm_check_security, void* program) { return false; }

/* In a user namespace a task could rearrange mounts, and leave the PID namespace that identifies it. */
HOOK(userns_create, void* credentials) { return false; }

HOOK(path_mknod, const struct path* folder, struct dentry* entry, unsigned short mode) {
  const bool is_socket = (mode & S_IFMT) == S_IFSOCK;
  struct question question = about_entry(folder, entry, is_socket ? CORDON_OP_BIND : CORDON_OP_CREATE);
  question.private_only = is_socket;
  return permits(cell, &question);
}

HOOK(path_mkdir, const struct path* folder, struct dentry* entry) {
  return permits_entry(cell, folder, entry, CORDON_OP_CREATE);
}

HOOK(path_symlink, const struct path* folder, struct dentry* entry) {
  struct question question = about_entry(folder, entry, CORDON_OP_CREATE);
  question.places_link = true;
  return permits(cell, &question);
}

HOOK(path_unlink, const struct path* folder, struct dentry* entry) {
  return permits_entry(cell, folder, entry, CORDON_OP_REMOVE);
}

HOOK(path_rmdir, const struct path* folder, struct dentry* entry) {
  return permits_entry(cell, folder, entry, CORDON_OP_REMOVE);
}

/* For giving what is at `from` the name `to`. The kernel has checked that both are on one mount. */
static __always_inline bool permits_new_name(struct cordon_cell* cell, const struct path* folder,
                                             struct dentry* from, struct dentry* to,
                                             enum cordon_operation operation) {
  struct question question = about_entry(folder, from, operation);
  if (!permits(cell, &question)) return false;
  const unsigned type = type_of(from);
  question.dentry = to;
  question.places_link = type == S_IFLNK;
  question.named_from = question.state;
  question.moved_from = type == S_IFDIR ? question.state : 0;
  return permits(cell, &question);
}

HOOK(path_link, struct dentry* from, const struct path* folder, struct dentry* to) {
  return permits_new_name(cell, folder, from, to, CORDON_OP_LINK);
}

HOOK(path_rename, const struct path* folder, struct dentry* from, void* to_folder, struct dentry* to,
     unsigned flags) {
  return permits_new_name(cell, folder, from, to, CORDON_OP_RENAME) &&
         (!(flags & RENAME_EXCHANGE) || permits_new_name(cell, folder, to, from, CORDON_OP_RENAME));
}

/* O_TRUNC and ftruncate were judged at the open, so it does not matter that they leave this hook in 6.2. */
HOOK(path_truncate, const struct path* path) {
  return current_system_call() == SYS_FTRUNCATE || permits_path(cell, path, CORDON_OP_TRUNCATE);
}
