/* The kernel's constants and fields that the programs use. libbpf finds each field's offset at load. */
#pragma once

#include <linux/bpf.h>
#include <linux/fcntl.h>
#include <linux/magic.h>
#include <linux/stat.h>
#include <stdbool.h>

/* These need the types above. */
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

enum {
  CAP_SYS_ADMIN_BIT = 1 << 21,
  OPEN_FOR_EXECVE = 0x20, /* __FMODE_EXEC, among a file's flags */
  PROT_EXEC = 4,
  RENAME_EXCHANGE = 2,
  ATTR_TIMES_SET = 1 << 16,
  ATTR_TOUCH = 1 << 17,
  SYS_CONNECT = 42,
  SYS_FTRUNCATE = 77,
  AF_UNSPEC = 0,
  AF_UNIX = 1,
  AF_INET = 2,
  AF_INET6 = 10,
  SOCK_STREAM = 1,
};
#define SB_NOUSER (1UL << 31) /* cannot be mounted: pipes, sockets, anonymous inodes and memfds */

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct super_block {
  __u32 s_dev;
  unsigned long s_flags;
  unsigned long s_magic;
  struct dentry* s_root;
};
struct inode {
  unsigned short i_mode;
};
struct qstr {
  __u32 len;
  const unsigned char* name;
};
struct seqcount {
  unsigned sequence;
};
struct seqcount_spinlock {
  struct seqcount seqcount;
};
struct dentry {
  struct seqcount_spinlock d_seq;
  struct dentry* d_parent;
  struct qstr d_name;
  struct inode* d_inode;
  struct super_block* d_sb;
};
struct vfsmount {
  struct dentry* mnt_root;
};
struct mount {
  struct mount* mnt_parent;
  struct dentry* mnt_mountpoint;
  struct vfsmount mnt;
  struct mnt_namespace* mnt_ns;
};
struct path {
  struct vfsmount* mnt;
  struct dentry* dentry;
};
struct file {
  struct path f_path;
  unsigned f_flags;
};
struct fdtable {
  unsigned max_fds;
  struct file** fd;
};
struct files_struct {
  struct fdtable* fdt;
};
struct iattr {
  unsigned ia_valid;
};
struct fs_struct {
  struct path root;
};

struct ns_common {
  unsigned inum;
};
struct pid_namespace {
  struct ns_common ns;
  struct task_struct* child_reaper;
};
struct upid {
  struct pid_namespace* ns;
};
struct pid {
  unsigned level;
  struct upid numbers[1];
};
struct proc_inode {
  struct pid* pid;
  struct inode vfs_inode;
};
struct cred {
  struct {
    char unused;
  } cap_effective;
};
struct thread_struct {
  unsigned long gsbase;
};
struct nsproxy {
  struct net* net_ns;
};
struct task_struct {
  struct nsproxy* nsproxy;
  struct thread_struct thread;
  struct pid* thread_pid;
  struct task_struct* group_leader;
  __u64 start_time;
  const struct cred* cred;
  const struct cred* real_cred;
  struct fs_struct* fs;
  struct files_struct* files;
};
struct pt_regs {
  unsigned long r9;
  unsigned long orig_ax;
};

struct in6_addr {
  char unused;
};
typedef struct {
  struct net* net;
} possible_net_t;
struct sock_common {
  possible_net_t skc_net;
  unsigned short skc_family;
  __u16 skc_num;
  __be32 skc_rcv_saddr;
  struct in6_addr skc_v6_rcv_saddr;
};
struct sock {
  struct sock_common __sk_common;
};
struct socket {
  short type;
  struct file* file;
  struct sock* sk;
};
struct unix_sock {
  struct unix_address* addr;
  struct path path;
};
struct msghdr {
  void* msg_name;
  int msg_namelen;
};

#pragma clang attribute pop

/* container_of, with the running kernel's offset. */
#define CONTAINER(pointer, type, field) ((type*)((char*)(pointer)-bpf_core_field_offset(type, field)))
