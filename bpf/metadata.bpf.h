/* Reading and changing attributes, and the links in procfs. */
#pragma once

#include "bpf/path.bpf.h"

enum { MAX_MOUNT_STEPS = 1 << 18 }; /* two for each mount that a namespace may hold */

struct mount_search {
  struct question question;
  struct mount* root;
  struct mount* mount;    /* the one to try, or whose children have all been tried */
  struct vfsmount* found; /* gives the file a name: an allowed one, if there is any */
  bool ascending;
};

/* One step of a walk over the mount tree. Returns whether to stop. */
__noinline int search_mounts(struct cordon_cell* cell, struct mount_search* search) {
  if (!cell || !search) return true;
  struct mount* mount = search->mount;
  struct mount* owner = mount;
  const struct list_head* next;
  if (search->ascending) {
    if (mount == search->root) return true;
    owner = BPF_CORE_READ(mount, mnt_parent);
    next = BPF_CORE_READ(mount, mnt_child.next);
  } else {
    struct question* question = &search->question;
    const struct dentry* dentry = question->dentry;
    if (BPF_CORE_READ(mount, mnt.mnt_sb) == BPF_CORE_READ(dentry, d_sb)) {
      question->mount = __builtin_preserve_access_index(&mount->mnt);
      const bool allowed = permits(cell, question);
      if (allowed || (question->resolved && !search->found)) search->found = question->mount;
      if (allowed) return true;
    }
    next = BPF_CORE_READ(mount, mnt_mounts.next);
  }
  search->ascending = next == __builtin_preserve_access_index(&owner->mnt_mounts);
  search->mount = search->ascending ? owner : CONTAINER(next, struct mount, mnt_child);
  return !next;
}

struct mount_loop {
  struct cordon_cell* cell;
  struct mount_search* search;
};

static long mount_step(__u32 index, struct mount_loop* loop) {
  return search_mounts(loop->cell, loop->search) ? 1 : 0;
}

/* For hooks that are given no mount. The file may have a name through each mount of its file system, and the
 * call goes on if one of them allows it: the action could have used that name. */
static __always_inline bool permits_dentry(struct cordon_cell* cell, struct dentry* dentry,
                                           enum cordon_operation operation) {
  const struct fs_struct* fs = current_fs();
  struct mount* root = mount_of(BPF_CORE_READ(fs, root.mnt));
  struct mount_search search = {{.dentry = dentry, .operation = operation, .quiet = true}, root, root};
  struct mount_loop loop = {cell, &search};
  if (!is_private(cell, dentry)) bpf_loop(MAX_MOUNT_STEPS, mount_step, &loop, 0);
  search.question.mount = search.found;
  search.question.quiet = false;
  return permits(cell, &search.question);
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
  return permits_path(cell, path, CORDON_OP_STAT);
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
  return permits_dentry(cell, link, CORDON_OP_STAT);
}

HOOK(inode_readlink, struct dentry* link) { return permits_link(cell, link); }

HOOK(inode_follow_link, struct dentry* link) { return permits_link(cell, link); }
