// Reading and changing what a file system keeps about a file.
#include <linux/limits.h>
#include <sys/statfs.h>

#include "base/ordinary_user.hpp"
#include "vmm/jail/root_stand_in.hpp"
#include "vmm/linux/access/guard.hpp"
#include "vmm/linux/files/disk_meter.hpp"
#include "vmm/linux/files/private_room.hpp"
#include "vmm/linux/files/resolver.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/processes/task_table.hpp"
#include "vmm/linux/syscall_table.hpp"

#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452  // newer than Debian 12's header
#endif

namespace cordon::vmm {
namespace {

// How a call names its file.
struct Subject {
  static Subject path(GuestBytes path, int flags = 0) { return {GuestFd::kWorkingDirectory, path, flags}; }
  static Subject descriptor(GuestFd fd) { return {.folder = fd, .is_descriptor = true}; }

  GuestFd folder;
  GuestBytes name;
  int flags = 0;
  bool is_descriptor = false;
};

// A file held by descriptor, so that no rename can swap it between the decision and the call. The hooks for
// times and extended attributes learn its mount from `fd`, passed as a sixth argument: see metadata.bpf.h.
struct Pinned {
  std::string path() const { return pinned_path(fd); }

  int fd;
  FileTraits traits;
  std::optional<struct stat> status;  // if the lookup has read it
  const Location* location = nullptr;
};

using Use = std::function<Outcome(const Pinned&)>;
enum class Seen { kByHook, kByCellOnly };

Outcome use_open_file(const OpenFile& file, cordon_operation operation, const Use& use) {
  const auto call = [&] { return use({file.fd(), file.traits}); };
  if (operation == CORDON_OP_STAT) return call();
  const Result<Place> place = place_of(file);
  if (place.error() == ENOTDIR) return call();
  if (!place) return require(refusal(operation, "", CORDON_RULE_UNRESOLVED));
  if ((*place).read_only && cordon_needs_write(operation)) return Errno{EROFS};
  const Decision decision = decide_file(operation, *place, false);
  return operation == CORDON_OP_GET_XATTR && !decision.allowed() ? Errno{EOPNOTSUPP}
                                                                 : attempt(decision, call);
}

Outcome use_location(const Location& location, Decision decision, Seen seen, const Use& use) {
  if (location.descriptor) return use_open_file(*location.descriptor, decision.operation, use);
  if (location.read_only && cordon_needs_write(decision.operation)) return Errno{EROFS};
  // `ls -l` asks for the attributes of all that it shows, and complains of any other error.
  if (decision.operation == CORDON_OP_GET_XATTR && !decision.allowed() &&
      location.kind != Location::kMissing && decide_status(location).allowed()) {
    return Errno{EOPNOTSUPP};
  }
  if (seen == Seen::kByCellOnly) decision.seen_by_hook = false;
  return attempt(decision, [&]() -> Outcome {
    return use({TRY(location.held()), location.traits(), location.status, &location});
  });
}

// The guest may follow any link, so it may also see one that leads to something granted, as /lib does.
Result<bool> is_passable_link(Thread& thread, const Location& link) {
  if (link.kind != Location::kLink) return false;
  const Decision decision = decide_status(link);
  if (decision.allowed() || decision.verdict.rule != CORDON_RULE_DEFAULT_DENY) return false;
  // A refusal on the way has been reported, so the caller must not report the link too.
  const Location target =
      TRY(resolve(thread, GuestFd::kWorkingDirectory, link.guest, CORDON_OP_STAT, Follow::kAlways));
  return decide_file(CORDON_OP_STAT, target).allowed();
}

// The calls that pass `for_passable_link` are those that only tell a file's status.
Outcome with_subject(Thread& thread, Subject subject, cordon_operation operation, Seen seen, const Use& use,
                     const std::function<Outcome(const Location&)>& for_passable_link = {}) {
  if (subject.is_descriptor) return use_open_file(*TRY(thread.file(subject.folder)), operation, use);
  std::string path = TRY(read_string(subject.name));
  if (path.empty() && (subject.flags & AT_EMPTY_PATH)) {
    if (subject.folder != GuestFd::kWorkingDirectory)
      return use_open_file(*TRY(thread.file(subject.folder)), operation, use);
    path = ".";
  }
  const Location location = TRY(
      resolve(thread, subject.folder, path, operation, follow_unless(subject.flags & AT_SYMLINK_NOFOLLOW)));
  if (!for_passable_link) return use_location(location, decide_file(operation, location), seen, use);
  if (TRY(is_passable_link(thread, location))) return for_passable_link(location);
  return use_location(location, decide_status(location), seen, use);
}

constexpr int kSubjectFlags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW;
constexpr mode_t kLinkMode = S_IFLNK | 0777;

// git reads any file whose owner is not the one in its index, and dies if it may not. So root's stand-in does
// not seem to own what is denied.
template <typename Id>
void keep_hosts_owner_if_denied(const Pinned& file, Id& user, Id& group) {
  if (user != kRootStandIn || !stands_in_for_root() || !file.location) return;
  if (decide_file(CORDON_OP_STAT, *file.location).allowed()) return;
  user = swap_root(user);
  group = swap_root(group);
}

Outcome stat_subject(Thread& thread, Subject subject, GuestPtr<struct stat> status) {
  return with_subject(
      thread, subject, CORDON_OP_STAT, Seen::kByHook,
      [&](const Pinned& file) -> Outcome {
        struct stat found {};
        if (file.status) found = *file.status;
        if (!file.status) TRY(host_call(SYS_fstat, file.fd, &found));
        keep_hosts_owner_if_denied(file, found.st_uid, found.st_gid);
        return status.write(found);
      },
      [&](const Location& link) {
        return status.write({.st_nlink = 1, .st_mode = kLinkMode, .st_size = std::ssize(link.link_target)});
      });
}

Outcome sys_newfstatat(Thread& thread, GuestFd folder, GuestBytes path, GuestPtr<struct stat> status,
                       int flags) {
  if (flags & ~(kSubjectFlags | AT_NO_AUTOMOUNT)) return Errno{EINVAL};
  return stat_subject(thread, {folder, path, flags}, status);
}

Outcome sys_statx(Thread& thread, GuestFd folder, GuestBytes path, int flags, unsigned wanted,
                  GuestPtr<struct statx> status) {
  if (flags & ~(kSubjectFlags | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE)) return Errno{EINVAL};
  return with_subject(
      thread, {folder, path, flags}, CORDON_OP_STAT, Seen::kByHook,
      [&](const Pinned& file) -> Outcome {
        struct statx found {};
        TRY(host_call(SYS_statx, file.fd, "", AT_EMPTY_PATH, wanted, &found));
        keep_hosts_owner_if_denied(file, found.stx_uid, found.stx_gid);
        return status.write(found);
      },
      [&](const Location& link) {
        return status.write({.stx_mask = STATX_TYPE | STATX_MODE | STATX_SIZE,
                             .stx_mode = kLinkMode,
                             .stx_size = link.link_target.size()});
      });
}

Outcome statfs_subject(Thread& thread, Subject subject, GuestPtr<struct statfs> status) {
  return with_subject(thread, subject, CORDON_OP_STAT, Seen::kByCellOnly, [&](const Pinned& file) -> Outcome {
    struct statfs usage {};
    TRY(host_call(SYS_fstatfs, file.fd, &usage));
    if (file.traits.is_private) hide_reserve(usage);
    return status.write(usage);
  });
}

Outcome sys_statfs(Thread& thread, GuestBytes path, GuestPtr<struct statfs> status) {
  return statfs_subject(thread, Subject::path(path), status);
}

Outcome sys_fstatfs(Thread& thread, GuestFd fd, GuestPtr<struct statfs> status) {
  return statfs_subject(thread, Subject::descriptor(fd), status);
}

Outcome sys_faccessat2(Thread& thread, GuestFd folder, GuestBytes path, int mode, int flags) {
  if ((mode & ~(R_OK | W_OK | X_OK)) || (flags & ~(AT_EACCESS | AT_SYMLINK_NOFOLLOW))) return Errno{EINVAL};
  const Location location =
      TRY(resolve(thread, folder, path, CORDON_OP_STAT, follow_unless(flags & AT_SYMLINK_NOFOLLOW)));
  return use_location(
      location, decide_status(location), Seen::kByCellOnly, [&](const Pinned& file) -> Outcome {
        // A question about access is answered truly, and is no violation.
        if (mode == F_OK) return 0;
        if (!decide_file(mode & R_OK ? CORDON_OP_READ : CORDON_OP_STAT, location).allowed())
          return Errno{EACCES};
        if ((mode & W_OK) && (location.read_only || !decide_file(CORDON_OP_WRITE, location).allowed()))
          return Errno{EACCES};
        return host_call(SYS_faccessat2, file.fd, "", mode, AT_EMPTY_PATH | AT_EACCESS);
      });
}

Outcome sys_readlinkat(Thread& thread, GuestFd folder, GuestBytes path, GuestBytes buffer, int size) {
  if (size <= 0) return Errno{EINVAL};
  const Location location = TRY(resolve(thread, folder, path, CORDON_OP_STAT, Follow::kIfTrailingSlash));
  const auto read = [&]() -> Outcome {
    if (location.kind != Location::kLink)
      return Errno{location.kind == Location::kMissing ? location.missing_because : EINVAL};
    const std::size_t count = std::min<std::size_t>(size, location.link_target.size());
    TRY(buffer.write(location.link_target.data(), count));
    return count;
  };
  if (TRY(is_passable_link(thread, location))) return read();
  // A link's text is its content.
  const bool is_link = location.kind == Location::kLink;
  return attempt(unseen_by_hooks(is_link ? decide_file(CORDON_OP_STAT, location) : decide_status(location)),
                 read);
}

Outcome enter(Thread& thread, Subject subject) {
  return with_subject(
      thread, subject, CORDON_OP_STAT, Seen::kByCellOnly, [&](const Pinned& folder) -> Outcome {
        FileRef entered =
            make_file(TRY(own(host_call(SYS_openat, folder.fd, ".", O_PATH | O_DIRECTORY))), folder.traits);
        const ProcessLock lock;
        thread.state().working_directory = std::move(entered);
        publish_working_directory(thread);
        return 0;
      });
}

Outcome sys_getcwd(Thread& thread, GuestBytes buffer, std::size_t size) {
  const std::string path = TRY(working_directory(thread));
  if (size <= path.size()) return Errno{ERANGE};
  TRY(buffer.write(path.c_str(), path.size() + 1));
  return path.size() + 1;
}

Outcome change_mode(Thread& thread, Subject subject, mode_t mode) {
  if (subject.flags & ~kSubjectFlags) return Errno{EINVAL};
  return with_subject(thread, subject, CORDON_OP_SET_ATTR, Seen::kByHook, [&](const Pinned& file) -> Outcome {
    // Before Linux 6.6, some file systems would change a link's mode.
    if (subject.flags && read_link(file.fd, "")) return Errno{EOPNOTSUPP};
    // A file left on the host must never lend its owner's rights to whoever runs it.
    const bool may_set_id =
        file.traits.is_private || own(host_call(SYS_openat, file.fd, ".", O_PATH | O_DIRECTORY));
    if ((mode & (S_ISUID | S_ISGID)) && !may_set_id) return Errno{EPERM};
    return host_call(SYS_fchmodat, AT_FDCWD, file.path().c_str(), mode);
  });
}

Outcome change_owner(Thread& thread, Subject subject, uid_t user, gid_t group) {
  if (subject.flags & ~kSubjectFlags) return Errno{EINVAL};
  return with_subject(thread, subject, CORDON_OP_SET_ATTR, Seen::kByHook, [&](const Pinned& file) {
    return host_call(SYS_fchownat, file.fd, "", user, group, AT_EMPTY_PATH);
  });
}

Outcome sys_utimensat(Thread& thread, GuestFd folder, GuestBytes path, GuestPtr<timespec> times, int flags) {
  if (flags & ~kSubjectFlags) return Errno{EINVAL};
  if (!path && folder == GuestFd::kWorkingDirectory) return Errno{EFAULT};
  return with_subject(
      thread, {folder, path, flags, !path}, CORDON_OP_SET_ATTR, Seen::kByHook, [&](const Pinned& file) {
        return host_call(SYS_utimensat, AT_FDCWD, file.path().c_str(), times.for_kernel(2), 0, 0, file.fd);
      });
}

Outcome sys_truncate(Thread& thread, GuestBytes path, std::uint64_t size) {
  const Location location =
      TRY(resolve(thread, GuestFd::kWorkingDirectory, path, CORDON_OP_TRUNCATE, Follow::kAlways));
  const Decision decision = decide_file(CORDON_OP_TRUNCATE, location);
  return use_location(location, decision, Seen::kByHook, [&](const Pinned& file) {
    const auto resize = [&] { return make_path_call({SYS_truncate, {file.fd}, {}, 0, size}); };
    return decision.allowed() ? meter_resize(file.fd, file.traits.is_private, size, resize) : resize();
  });
}

// The other namespaces hold access lists, capabilities and security labels.
Result<std::string> changeable_attribute(GuestBytes name) {
  std::string text = TRY(read_string(name, XATTR_NAME_MAX + 1, ERANGE));
  if (!text.starts_with("user.")) return Errno{text.empty() ? ERANGE : EOPNOTSUPP};
  return text;
}

Outcome get_attribute(Thread& thread, Subject subject, GuestBytes name, GuestBytes value, std::size_t size) {
  return with_subject(thread, subject, CORDON_OP_GET_XATTR, Seen::kByHook, [&](const Pinned& file) {
    return host_call(SYS_getxattr, file.path().c_str(), name.for_kernel(), value.for_kernel(), size, 0,
                     file.fd);
  });
}

Outcome list_attributes(Thread& thread, Subject subject, GuestBytes list, std::size_t size) {
  return with_subject(thread, subject, CORDON_OP_GET_XATTR, Seen::kByHook, [&](const Pinned& file) {
    return host_call(SYS_listxattr, file.path().c_str(), list.for_kernel(), size, 0, 0, file.fd);
  });
}

Outcome set_attribute(Thread& thread, Subject subject, GuestBytes name, GuestBytes value, std::size_t size,
                      int flags) {
  return with_subject(
      thread, subject, CORDON_OP_SET_XATTR, Seen::kByHook, [&](const Pinned& file) -> Outcome {
        const std::string key = TRY(changeable_attribute(name));
        const std::string path = file.path();
        return meter_attribute(
            file.traits.is_private, size, flags,
            [&](int how) {
              return host_call(SYS_setxattr, path.c_str(), key.c_str(), value.for_kernel(), size, how,
                               file.fd);
            },
            [&] { return host_call(SYS_getxattr, path.c_str(), key.c_str(), nullptr, 0, 0, file.fd); });
      });
}

Outcome remove_attribute(Thread& thread, Subject subject, GuestBytes name) {
  return with_subject(
      thread, subject, CORDON_OP_SET_XATTR, Seen::kByHook, [&](const Pinned& file) -> Outcome {
        const std::string key = TRY(changeable_attribute(name));
        return meter_attribute_removal(file.traits.is_private, [&] {
          return host_call(SYS_removexattr, file.path().c_str(), key.c_str(), 0, 0, 0, file.fd);
        });
      });
}

// The three forms that most of these calls come in: by path, by path to a link itself, and by descriptor.
template <auto Handler>
struct Forms;
template <typename... Rest, Outcome (*Handler)(Thread&, Subject, Rest...)>
struct Forms<Handler> {
  static Outcome path(Thread& thread, GuestBytes name, Rest... rest) {
    return Handler(thread, Subject::path(name), rest...);
  }
  static Outcome link(Thread& thread, GuestBytes name, Rest... rest) {
    return Handler(thread, Subject::path(name, AT_SYMLINK_NOFOLLOW), rest...);
  }
  static Outcome descriptor(Thread& thread, GuestFd fd, Rest... rest) {
    return Handler(thread, Subject::descriptor(fd), rest...);
  }
};

#define THREE_FORMS(name, handler)                                                              \
  CALL(name, Forms<handler>::path, kForwarded), CALL(l##name, Forms<handler>::link, kEmulated), \
      CALL(f##name, Forms<handler>::descriptor, kEmulated)

Outcome sys_fchmodat(Thread& thread, GuestFd folder, GuestBytes path, mode_t mode) {
  return change_mode(thread, {folder, path}, mode);
}
Outcome sys_fchmodat2(Thread& thread, GuestFd folder, GuestBytes path, mode_t mode, int flags) {
  return change_mode(thread, {folder, path, flags}, mode);
}
Outcome sys_fchownat(Thread& thread, GuestFd folder, GuestBytes path, uid_t user, gid_t group, int flags) {
  return change_owner(thread, {folder, path, flags}, user, group);
}
Outcome sys_faccessat(Thread& thread, GuestFd folder, GuestBytes path, int mode) {
  return sys_faccessat2(thread, folder, path, mode, 0);
}
Outcome sys_access(Thread& thread, GuestBytes path, int mode) {
  return sys_faccessat(thread, GuestFd::kWorkingDirectory, path, mode);
}
Outcome sys_readlink(Thread& thread, GuestBytes path, GuestBytes buffer, int size) {
  return sys_readlinkat(thread, GuestFd::kWorkingDirectory, path, buffer, size);
}

Outcome sys_umask(Thread&, mode_t mask) {
  note_umask(mask);
  return host_call(SYS_umask, mask);
}

constexpr Syscall kMetadataCalls[] = {
    CHECKED(newfstatat),
    CHECKED(statx),
    CALL(stat, Forms<stat_subject>::path, kEmulated),
    CALL(lstat, Forms<stat_subject>::link, kEmulated),
    FORWARDED(fstat, kDescriptor, kStruct),
    EMULATED(statfs),
    CHECKED(fstatfs),
    CHECKED(faccessat2, "Answers by the policy too"),
    EMULATED(faccessat),
    EMULATED(access),
    CHECKED(readlinkat),
    EMULATED(readlink),
    CALL(chdir, Forms<enter>::path, kEmulated),
    CALL(fchdir, Forms<enter>::descriptor, kEmulated),
    EMULATED(getcwd),
    CHECKED(fchmodat, "No set-user-id or set-group-id bit on a host file"),
    EMULATED(fchmodat2),
    CALL(chmod, Forms<change_mode>::path, kEmulated),
    CALL(fchmod, Forms<change_mode>::descriptor, kEmulated),
    CHECKED(fchownat),
    CALL(chown, Forms<change_owner>::path, kEmulated),
    CALL(lchown, Forms<change_owner>::link, kEmulated),
    CALL(fchown, Forms<change_owner>::descriptor, kEmulated),
    CHECKED(utimensat),
    CHECKED(truncate),
    CHECKED(umask),
    THREE_FORMS(getxattr, get_attribute),
    THREE_FORMS(listxattr, list_attributes),
    THREE_FORMS(setxattr, set_attribute),
    THREE_FORMS(removexattr, remove_attribute),
};

}  // namespace

std::span<const Syscall> metadata_calls() { return kMetadataCalls; }

}  // namespace cordon::vmm
