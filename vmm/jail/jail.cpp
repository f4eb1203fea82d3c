#include "vmm/jail/jail.hpp"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/sched.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <string>

#include "base/error.hpp"
#include "vmm/jail/root_stand_in.hpp"

namespace cordon::vmm {
namespace {

bool in_user_namespace = false;

void write_setting(const std::string& path, const std::string& text) {
  const Fd file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file) throw_errno("open " + path);
  write_all(file.get(), text, path);
}

std::string same_id(unsigned id) { return std::to_string(id) + " " + std::to_string(id) + " 1"; }

// A rootless container may forbid setgroups, even where it would change nothing.
void take_on_groups(const Identity& identity) {
  const std::vector<gid_t>& groups = identity.groups;
  if (::setgroups(groups.size(), groups.data()) == 0) return;
  const int refusal = errno;
  std::vector<gid_t> held(groups.size() + 1);
  const int count = ::getgroups(static_cast<int>(held.size()), held.data());
  if (refusal == EPERM && identity.user == ::geteuid() && count >= 0 &&
      std::is_permutation(held.begin(), held.begin() + count, groups.begin(), groups.end()))
    return;
  errno = refusal;
  throw_errno("take on the caller's groups");
}

// The host's new mounts still arrive, and nothing goes back.
void keep_mounts_in() {
  check(::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "stop mounts from propagating");
}

// Ubuntu lets the namespace be made and then refuses its first use, so any step here may be the one to fail.
void enter_user_namespace(uid_t user) try {
  const gid_t group = ::getegid();
  check(::unshare(CLONE_NEWUSER | CLONE_NEWNS), "create a user namespace");
  write_setting("/proc/self/setgroups", "deny");
  write_setting("/proc/self/uid_map", same_id(user));
  write_setting("/proc/self/gid_map", same_id(group));
  in_user_namespace = true;
  keep_mounts_in();
} catch (const Error& error) {
  const bool has_apparmor = ::access("/sys/kernel/security/apparmor", F_OK) == 0;
  throw Error(std::string(error.what()) + "; " +
              (has_apparmor
                   ? "if AppArmor restricts user namespaces, as on Ubuntu 24.04, install cordon in "
                     "/usr/bin or /usr/local/bin, copy its profile (share/cordon/apparmor/cordon) to "
                     "/etc/apparmor.d and run `apparmor_parser -r /etc/apparmor.d/cordon`; otherwise "
                   : "") +
              "allow unprivileged user namespaces (sysctl user.max_user_namespaces), or run as root");
}

}  // namespace

void gain_namespace_rights(const Identity& identity) {
  if (::unshare(CLONE_NEWNS) == 0) return keep_mounts_in();
  if (identity.user != ::geteuid())
    throw_errno("run an action as another user", "run the controller as root");
  enter_user_namespace(identity.user);
}

pid_t fork_into_namespaces(int cgroup, Fd& child) {
  // No IPC namespace: seccomp forbids every call that would use one, and Linux 6.1 frees them more slowly
  // than actions end.
  constexpr std::uint64_t kFlags = CLONE_NEWPID | CLONE_NEWNS | CLONE_PIDFD;
  int pidfd = -1;
  clone_args into_cgroup{.flags = kFlags | CLONE_INTO_CGROUP,
                         .pidfd = reinterpret_cast<std::uintptr_t>(&pidfd),
                         .exit_signal = SIGCHLD,
                         .cgroup = static_cast<std::uint64_t>(cgroup)};
  // Containers often forbid clone3.
  const long pid = check(cgroup < 0 ? ::syscall(SYS_clone, kFlags | SIGCHLD, 0, &pidfd, 0, 0)
                                    : ::syscall(SYS_clone3, &into_cgroup, sizeof into_cgroup),
                         "create a cell's namespaces");
  if (pid != 0) child.reset(pidfd);
  return static_cast<pid_t>(pid);
}

Fd enter_private_file_system(const Identity& identity, std::uint64_t size, std::uint64_t inodes) {
  const char* const attempt = "create the private file system";
  const Fd context(check(::fsopen("tmpfs", FSOPEN_CLOEXEC), attempt));
  const auto set = [&](const char* key, std::uint64_t value) {
    check(::fsconfig(context.get(), FSCONFIG_SET_STRING, key, std::to_string(value).c_str(), 0), attempt);
  };
  set("size", size);
  set("nr_inodes", inodes);
  set("mode", 755);
  if (!in_user_namespace) {
    set("uid", identity.user);
    set("gid", identity.group);
  }
  check(::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), attempt);
  Fd root(check(::fsmount(context.get(), FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV), attempt));
  check(::fchdir(root.get()), attempt);
  return root;
}

dev_t mount_private_terminals(unsigned most) {
  const char* const attempt = "create the private terminals";
  const std::string options = "newinstance,ptmxmode=0666,mode=0620,max=" + std::to_string(most);
  const int mounted = ::mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, options.c_str());
  if (mounted < 0 && errno == ENOENT) return 0;
  check(mounted, attempt);
  struct stat status {};
  check(::stat("/dev/pts", &status), attempt);
  return status.st_dev;
}

void drop_privileges(const Identity& identity) {
  // With no_new_privs and no execve, nothing can bring a capability back.
  check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
  if (!in_user_namespace && (::geteuid() == 0 || stands_in_for_root())) {
    take_on_groups(identity);
    check(::setresgid(identity.group, identity.group, identity.group), "take on the caller's group");
    check(::setresuid(identity.user, identity.user, identity.user), "take on the caller's user");
  }
  if (::geteuid() != identity.user)
    throw Error("cannot run an action as another user; run the controller as root");
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
  check(::syscall(SYS_capset, &header, none), "drop capabilities");
  const rlimit nothing{};
  for (const auto priority : {RLIMIT_NICE, RLIMIT_RTPRIO})
    check(::setrlimit(priority, &nothing), "forbid raised priorities");
  // A core limit of 1, unlike 0, also stops a dump that would be piped to a program.
  rlimit core{};
  ::getrlimit(RLIMIT_CORE, &core);
  core.rlim_cur = core.rlim_max = std::min<rlim_t>(core.rlim_max, 1);
  check(::setrlimit(RLIMIT_CORE, &core), "forbid core dumps");
}

void die_with_parent(const Fd& parent_pidfd) {
  check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "tie a cell to its spawner");
  pollfd parent{parent_pidfd.get(), POLLIN, 0};
  if (::poll(&parent, 1, 0) != 0) throw Error("the spawner has gone");
}

}  // namespace cordon::vmm
