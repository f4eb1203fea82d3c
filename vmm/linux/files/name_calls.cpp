// Opening files, and making, moving and removing their names.
#include <stdio.h>
#include <sys/file.h>
#include <sys/sysmacros.h>

#include <atomic>

#include "vmm/linux/access/guard.hpp"
#include "vmm/linux/access/marks.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/disk_meter.hpp"
#include "vmm/linux/files/resolver.hpp"
#include "vmm/linux/files/standard_input.hpp"
#include "vmm/linux/syscall_table.hpp"
#include "vmm/linux/terminals/terminal.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

constexpr GuestFd kHere = GuestFd::kWorkingDirectory;
// A file that an action makes must never lend its owner's rights to whoever runs it.
constexpr mode_t kCreationBits = 01777;

// Linux ignores the flags that it does not know. O_TMPFILE includes O_DIRECTORY. O_ASYNC is left out,
// because to the BPF programs it means exec.
constexpr int kOpenFlags = O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND | O_NONBLOCK | O_SYNC |
                           O_DIRECT | O_NOCTTY | O_NOFOLLOW | O_NOATIME | O_CLOEXEC | O_PATH | O_TMPFILE;

// Makes a change to a name, unless it is one that the cell itself keeps.
Outcome change_name(const Decision& decision, const Location& location,
                    const std::function<Outcome()>& change) {
  if (location.read_only) return Errno{EROFS};
  return attempt(decision, [&]() -> Outcome {
    if (location.is_anchor || location.ends_in_dot) return Errno{location.is_anchor ? EBUSY : EINVAL};
    return change();
  });
}

Outcome create_name(const Decision& decision, const Location& location,
                    const std::function<Outcome()>& create) {
  // `mkdir -p` tries every folder from the root down, and that is no attempt to write there.
  if (location.kind == Location::kFolder && decide_file(CORDON_OP_STAT, location).allowed())
    return Errno{EEXIST};
  return change_name(decision, location, [&] { return meter_creation(location, create); });
}

// Held while a folder or link may appear under a name, so that what a rename was judged to move is what it
// moves.
Result<Fd> lock_folder_names() {
  const char* const kLockFolder = "home";
  Fd lock = TRY(own(host_call(SYS_openat, cell.private_root.get(), kLockFolder, O_RDONLY | O_DIRECTORY)));
  TRY(blocking_host_call(SYS_flock, lock.get(), LOCK_EX));
  return lock;
}

cordon_operation operation_for_open(int flags, Location::Kind kind) {
  if (flags & O_PATH) return CORDON_OP_STAT;
  if ((flags & O_TMPFILE) == O_TMPFILE || ((flags & O_CREAT) && kind == Location::kMissing))
    return CORDON_OP_CREATE;
  if ((flags & O_ACCMODE) != O_RDONLY) return CORDON_OP_WRITE;
  if (flags & O_TRUNC) return CORDON_OP_TRUNCATE;
  return kind == Location::kFolder ? CORDON_OP_LIST : CORDON_OP_READ;
}

// A disk holds every file, denied ones too, and a terminal its user's typing. No grant of a folder means
// those.
bool is_forbidden_device(const struct stat& status) {
  return S_ISBLK(status.st_mode) ||
         (S_ISCHR(status.st_mode) && !is_own_terminal(status) &&
          !cordon_is_harmless_device(major(status.st_rdev), minor(status.st_rdev)));
}

Result<struct stat> status_of(int fd) {
  struct stat status {};
  TRY(host_call(SYS_fstat, fd, &status));
  return status;
}

bool is_forbidden_device(const Location& location) {
  if (location.is_private || location.kind != Location::kOther || location.descriptor) return false;
  const Result<struct stat> status = location.status ? *location.status : status_of(location.file.get());
  return status && is_forbidden_device(*status);
}

// Having read os-release, pip lists /etc for the files of older distributions, and does without them.
bool goes_on_to_list_etc(const Location& location, cordon_operation operation) {
  static std::atomic<bool> has_read_release = false;
  if (location.real.ends_with("/os-release")) has_read_release = true;
  return operation == CORDON_OP_LIST && location.real == "/etc" && has_read_release.exchange(false);
}

Outcome sys_openat(Thread& thread, GuestFd folder, GuestBytes path, int flags, mode_t mode) {
  flags &= flags & O_PATH ? O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC : kOpenFlags;
  const bool exclusive = (flags & O_CREAT) && (flags & O_EXCL);
  const Location location = TRY(resolve(thread, folder, path, operation_for_open(flags, Location::kOther),
                                        follow_unless(exclusive || (flags & O_NOFOLLOW))));
  const cordon_operation operation = operation_for_open(flags, location.kind);
  const bool writes = cordon_needs_write(operation);
  if (location.read_only && !location.descriptor) {
    // With a controlling terminal, that name leads there.
    if (location.real == "/dev/tty" && !(flags & O_PATH)) return Errno{ENXIO};
    if (writes) return Errno{EROFS};
    if (location.real == kInputFile && !(flags & (O_PATH | O_DIRECTORY)))
      return reopen_input_file(thread, flags & O_CLOEXEC);
  }

  Decision decision = decide_open(operation, location);
  Outlet outlet = new_outlet((flags & O_ACCMODE) == O_RDONLY ? 0 : decision.marks.restrictions);
  if (outlet.restrictions) decision.outlet = &outlet;
  if (goes_on_to_list_etc(location, operation) && !decision.allowed()) return Errno{EACCES};
  if (decision.allowed() && is_forbidden_device(location))
    TRY(require(refusal(operation, location.real, CORDON_RULE_SAFEGUARD)));
  Fd file;
  const auto open = [&]() -> Outcome {
    if (location.trailing_slash && (flags & O_CREAT)) return Errno{EISDIR};
    if (!writes && exclusive) return Errno{EEXIST};
    // A file that was judged for reading must not be created because it has since gone.
    file = TRY(open_metered(location, operation, writes ? flags : flags & ~O_CREAT, mode & kCreationBits));
    return 0;
  };
  TRY(attempt(flags & O_PATH ? unseen_by_hooks(decision) : decision, open));

  FileTraits traits = location.traits();
  traits.metered = writes && S_ISREG(TRY(status_of(file.get())).st_mode);
  const FileRef opened = make_file(std::move(file), traits, std::move(outlet));
  if (is_within(location.real, "/dev/pts") && !(flags & O_PATH)) note_opened_terminal(thread, *opened, flags);
  return thread.state().descriptors.add(opened, flags & O_CLOEXEC);
}

Outcome sys_mkdirat(Thread& thread, GuestFd folder, GuestBytes path, mode_t mode) {
  const Fd lock = TRY(lock_folder_names());
  const Location location = TRY(resolve(thread, folder, path, CORDON_OP_CREATE, Follow::kNever));
  return create_name(decide_file(CORDON_OP_CREATE, location), location, [&]() -> Outcome {
    return make_path_call({SYS_mkdirat, TRY(location.pinned()), {}, 0, mode});
  });
}

Outcome sys_mknodat(Thread& thread, GuestFd folder, GuestBytes path, mode_t mode) {
  const mode_t type = mode & S_IFMT;
  if (type != 0 && type != S_IFREG && type != S_IFIFO) return Errno{EPERM};
  const Location location = TRY(resolve(thread, folder, path, CORDON_OP_CREATE, Follow::kNever));
  return create_name(decide_file(CORDON_OP_CREATE, location), location, [&]() -> Outcome {
    return make_path_call({SYS_mknodat, TRY(location.pinned()), {}, 0, type | (mode & kCreationBits)});
  });
}

Outcome sys_symlinkat(Thread& thread, GuestBytes target, GuestFd folder, GuestBytes path) {
  const std::string text = TRY(read_string(target));
  const Fd lock = TRY(lock_folder_names());
  const Location location = TRY(resolve(thread, folder, path, CORDON_OP_CREATE, Follow::kNever));
  return create_name(decide_symbolic_link(CORDON_OP_CREATE, location), location, [&]() -> Outcome {
    return make_path_call({SYS_symlinkat, TRY(location.pinned()), {.name = text}});
  });
}

Outcome sys_unlinkat(Thread& thread, GuestFd folder, GuestBytes path, int flags) {
  if (flags & ~AT_REMOVEDIR) return Errno{EINVAL};
  const Location location = TRY(resolve(thread, folder, path, CORDON_OP_REMOVE, Follow::kNever));
  return change_name(decide_file(CORDON_OP_REMOVE, location), location, [&] {
    return meter_removal(location, [&]() -> Outcome {
      return make_path_call({SYS_unlinkat, TRY(location.pinned()), {}, flags});
    });
  });
}

Outcome sys_linkat(Thread& thread, GuestFd from_folder, GuestBytes from_path, GuestFd to_folder,
                   GuestBytes to_path, int flags) {
  if (flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)) return Errno{EINVAL};
  std::string source_path = TRY(read_string(from_path));
  if (source_path.empty() && (flags & AT_EMPTY_PATH)) {
    TRY(thread.file(from_folder));
    source_path = pinned_path(static_cast<int>(from_folder));
    flags |= AT_SYMLINK_FOLLOW;
  }
  const Fd lock = TRY(lock_folder_names());
  const Location from = TRY(
      resolve(thread, from_folder, source_path, CORDON_OP_LINK, follow_unless(!(flags & AT_SYMLINK_FOLLOW))));
  const Location to = TRY(resolve(thread, to_folder, to_path, CORDON_OP_LINK, Follow::kNever));
  if (from.read_only) return Errno{EXDEV};
  const Decision decision = decide_new_name(CORDON_OP_LINK, from, to);
  if (decision.allowed() && differ_in_marks(from, to)) return Errno{EXDEV};
  return create_name(decision, to, [&]() -> Outcome {
    const PinnedName source = from.descriptor ? PinnedName{from.descriptor->fd()} : TRY(from.pinned());
    TRY(make_path_call({SYS_linkat, TRY(to.pinned()), source}));
    // A file that was made without a name is watched as a deleted one, until it is seen to have one.
    if (from.descriptor) cell.usage->disk.collect_deleted();
    return 0;
  });
}

Outcome sys_renameat2(Thread& thread, GuestFd from_folder, GuestBytes from_path, GuestFd to_folder,
                      GuestBytes to_path, unsigned flags) {
  if (flags & RENAME_WHITEOUT) return unsupported(EINVAL, "renameat2 RENAME_WHITEOUT");
  if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE)) return Errno{EINVAL};
  const Fd lock = TRY(lock_folder_names());
  const Location from = TRY(resolve(thread, from_folder, from_path, CORDON_OP_RENAME, Follow::kNever));
  const Location to = TRY(resolve(thread, to_folder, to_path, CORDON_OP_RENAME, Follow::kNever));
  if (to.read_only) return Errno{EROFS};
  Decision decision = decide_new_name(CORDON_OP_RENAME, from, to);
  if (decision.allowed() && (flags & RENAME_EXCHANGE)) {
    if (Decision back = decide_new_name(CORDON_OP_RENAME, to, from); !back.allowed())
      decision = std::move(back);
  }
  // That makes mv and its like copy the file.
  if (decision.allowed() && differ_in_marks(from, to)) return Errno{EXDEV};
  return change_name(decision, from, [&]() -> Outcome {
    if (to.is_anchor || to.ends_in_dot) return Errno{EBUSY};
    const auto rename = [&]() -> Outcome {
      const PinnedName source = TRY(from.pinned());
      return make_path_call({SYS_renameat2, TRY(to.pinned()), source, static_cast<int>(flags)});
    };
    return flags || from.real == to.real ? rename() : meter_removal(to, rename);
  });
}

Outcome sys_open(Thread& thread, GuestBytes path, int flags, mode_t mode) {
  return sys_openat(thread, kHere, path, flags, mode);
}
Outcome sys_creat(Thread& thread, GuestBytes path, mode_t mode) {
  return sys_open(thread, path, O_CREAT | O_WRONLY | O_TRUNC, mode);
}
Outcome sys_mkdir(Thread& thread, GuestBytes path, mode_t mode) {
  return sys_mkdirat(thread, kHere, path, mode);
}
Outcome sys_mknod(Thread& thread, GuestBytes path, mode_t mode) {
  return sys_mknodat(thread, kHere, path, mode);
}
Outcome sys_symlink(Thread& thread, GuestBytes target, GuestBytes path) {
  return sys_symlinkat(thread, target, kHere, path);
}
Outcome sys_unlink(Thread& thread, GuestBytes path) { return sys_unlinkat(thread, kHere, path, 0); }
Outcome sys_rmdir(Thread& thread, GuestBytes path) { return sys_unlinkat(thread, kHere, path, AT_REMOVEDIR); }
Outcome sys_link(Thread& thread, GuestBytes from, GuestBytes to) {
  return sys_linkat(thread, kHere, from, kHere, to, 0);
}
Outcome sys_rename(Thread& thread, GuestBytes from, GuestBytes to) {
  return sys_renameat2(thread, kHere, from, kHere, to, 0);
}
Outcome sys_renameat(Thread& thread, GuestFd from_folder, GuestBytes from, GuestFd to_folder, GuestBytes to) {
  return sys_renameat2(thread, from_folder, from, to_folder, to, 0);
}

constexpr Syscall kNameCalls[] = {
    CHECKED(openat, "Never sets the set-user-id or set-group-id bit"),
    EMULATED(open),
    EMULATED(creat),
    DECLINED(openat2, ENOSYS),
    CHECKED(mkdirat),
    EMULATED(mkdir),
    CHECKED(mknodat, "Regular files and FIFOs"),
    EMULATED(mknod),
    CHECKED(symlinkat),
    EMULATED(symlink),
    CHECKED(unlinkat),
    EMULATED(unlink),
    EMULATED(rmdir),
    CHECKED(linkat, "Needs write access at both ends"),
    EMULATED(link),
    CHECKED(renameat2, "No `RENAME_WHITEOUT`"),
    EMULATED(renameat),
    EMULATED(rename),
};

}  // namespace

std::span<const Syscall> name_calls() { return kNameCalls; }

}  // namespace cordon::vmm
