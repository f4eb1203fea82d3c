/* Reading and changing attributes, and the links in procfs. */
#pragma once

#include "bpf/path.bpf.h"

/* Null unless the current task's descriptor `number` holds `dentry`. */
static __always_inline struct vfsmount* mount_held_by(unsigned long number, const struct dentry* dentry) {
  const struct task_struct* task = (void*)bpf_get_current_task();
  const struct fdtable* table = BPF_CORE_READ(task, files, fdt);
  const struct file* file = NULL;
  if (number < BPF_CORE_READ(table, max_fds)) {
    bpf_probe_read_kernel(&file, sizeof(void*), BPF_CORE_READ(table, fd) + number);
  }
  return BPF_CORE_READ(file, f_path.dentry) == dentry ? BPF_CORE_READ(file, f_path.mnt) : NULL;
}

/* For hooks that are given no mount, though a file has a name through each mount of its file system. The cell
 * says which it used, by passing its descriptor of the file as the call's unused sixth argument. A lie gains
 * nothing: the caller could have made the call through any descriptor that it holds. */
static __always_inline bool permits_dentry(struct cordon_cell* cell, struct dentry* dentry,
                                           enum cordon_operation operation) {
  const struct pt_regs* registers = current_registers();
  struct question question = {mount_held_by(BPF_CORE_READ(registers, r9), dentry), dentry, operation};
  return permits(cell, &question);
}

/* A mount of another namespace is reached only by a descriptor that the cell was handed. */
HOOK(inode_getattr, const struct path* path) {
  const struct fs_struct* fs = current_fs();
  const struct mount* root = mount_of(BPF_CORE_READ(fs, root.mnt));
  const struct mount* mount = mount_of(BPF_CORE_READ(path, mnt));
  if (BPF_CORE_READ(mount, mnt_ns) != BPF_CORE_READ(root, mnt_ns) &&
      !is_private(cell, BPF_CORE_READ(path, dentry))) {
    return true;
  }
  /* A cell stats what the policy grants before it knows that this is procfs, and then reports the real call.
   */
  return !is_in_proc(BPF_CORE_READ(path, dentry)) && permits_path(cell, path, CORDON_OP_STAT);
}

HOOK(path_chmod, const struct path* path) { return permits_path(cell, path, CORDON_OP_SET_ATTR); }

HOOK(path_chown, const struct path* path) { return permits_path(cell, path, CORDON_OP_SET_ATTR); }

/* Size, mode and owner have hooks that know the mount. Only times are left. */
static __always_inline bool permits_times(struct cordon_cell* cell, struct dentry* dentry,
                                          const struct iattr* change) {
  return !(BPF_CORE_READ(change, ia_valid) & (ATTR_TIMES_SET | ATTR_TOUCH)) ||
         permits_dentry(cell, dentry, CORDON_OP_SET_ATTR);
}

HOOK(inode_setattr, struct dentry* dentry, const struct iattr* change) {
  return permits_times(cell, dentry, change);
}

VARIANT(inode_setattr_idmap, inode_setattr, void* idmap, struct dentry* dentry, const struct iattr* change) {
  return permits_times(cell, dentry, change);
}

HOOK(inode_getxattr, struct dentry* dentry) { return permits_dentry(cell, dentry, CORDON_OP_GET_XATTR); }

HOOK(inode_listxattr, struct dentry* dentry) { return permits_dentry(cell, dentry, CORDON_OP_GET_XATTR); }

#define XATTR_HOOK(hook, operation) \
  HOOK(hook, void* idmap, struct dentry* dentry) { return permits_dentry(cell, dentry, operation); }

XATTR_HOOK(inode_setxattr, CORDON_OP_SET_XATTR)
XATTR_HOOK(inode_removexattr, CORDON_OP_SET_XATTR)
XATTR_HOOK(inode_get_acl, CORDON_OP_GET_XATTR)
XATTR_HOOK(inode_set_acl, CORDON_OP_SET_XATTR)
XATTR_HOOK(inode_remove_acl, CORDON_OP_SET_XATTR)

/* The cell resolves paths by reading links, and names its descriptors through /proc/self/fd. */
static __always_inline bool permits_link(struct cordon_cell* cell, struct dentry* link) {
  if (!is_in_proc(link)) return true;
  const struct dentry* folder = BPF_CORE_READ(link, d_parent);
  if (folder == BPF_CORE_READ(link, d_sb, s_root)) return true;
  char name[4] = {};
  bpf_probe_read_kernel_str(name, sizeof name, BPF_CORE_READ(folder, d_name.name));
  const struct proc_inode* inode = CONTAINER(BPF_CORE_READ(link, d_inode), struct proc_inode, vfs_inode);
  const struct task_struct* task = (void*)bpf_get_current_task();
  if (name[0] == 'f' && name[1] == 'd' && !name[2] &&
      namespace_of(BPF_CORE_READ(inode, pid)) == namespace_of(BPF_CORE_READ(task, thread_pid))) {
    return true;
  }
  struct question question = {.dentry = link, .operation = CORDON_OP_STAT};
  return permits(cell, &question);
}

HOOK(inode_readlink, struct dentry* link) { return permits_link(cell, link); }

HOOK(inode_follow_link, struct dentry* link) { return permits_link(cell, link); }
