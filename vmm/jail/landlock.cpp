#include "vmm/jail/landlock.hpp"

#include <fcntl.h>
#include <linux/landlock.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/path.hpp"

namespace cordon::vmm {
namespace {

// Newer than Debian 12's header.
constexpr std::uint64_t kTruncate = 1ULL << 14;        // ABI 3
constexpr std::uint64_t kDeviceIoctl = 1ULL << 15;     // ABI 5
constexpr std::uint64_t kAbstractSockets = 1ULL << 0;  // ABI 6
struct RulesetAttributes {
  std::uint64_t files, network, scopes;
};

constexpr std::uint64_t kReading = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
constexpr std::uint64_t kOnAFile = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate;
constexpr std::uint64_t kWriting = kReading | kOnAFile | LANDLOCK_ACCESS_FS_REMOVE_DIR |
                                   LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_DIR |
                                   LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_FIFO |
                                   LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_REFER;

bool is_systems(const Root& root) {
  const auto holds_it = [&](const char* folder) { return root.path.starts_with(folder); };
  return holds_it("/dev/") ||
         (!root.writable && (holds_it("/usr/") || holds_it("/etc/") || holds_it("/var/cache/fontconfig") ||
                             holds_it("/var/lib/dpkg")));
}

// What a root's rule is tied to, if anything.
struct Anchor {
  Fd file;
  std::pair<dev_t, ino_t> inode;
  bool is_folder = false;
};

Anchor anchor_of(const Root& root) {
  // A rule sticks to an inode, so creating or replacing a writable file takes rights on the folder above it.
  const bool may_step_up = root.writable && !is_systems(root);
  // A root had no link in it when the policy was compiled, and one that has come since grants nothing.
  const open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
  for (std::string path = root.path;; path.resize(std::max<std::size_t>(path.rfind('/'), 1))) {
    Fd file(static_cast<int>(::syscall(SYS_openat2, AT_FDCWD, path.c_str(), &how, sizeof how)));
    struct stat status {};
    if (file) check(::fstat(file.get(), &status), "examine a granted path");
    if (file && (S_ISDIR(status.st_mode) || !may_step_up))
      return {std::move(file), {status.st_dev, status.st_ino}, S_ISDIR(status.st_mode)};
    if (!may_step_up || path == "/" || (!file && errno == ELOOP)) return {};
  }
}

}  // namespace

void Landlock::prepare(int private_root, const std::vector<Root>& likely_roots) {
  if (::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION) < 2) return;
  create(private_root);
  for (const Root& root : likely_roots) {
    if (is_systems(root)) add(root);
  }
}

void Landlock::complete(int private_root, const std::vector<Root>& roots) {
  const auto was_added = [&](const Root& root) { return added_.contains({root.path, root.writable}); };
  if (!ruleset_ || std::ranges::count_if(roots, was_added) != std::ssize(added_)) create(private_root);
  for (const Root& root : roots) {
    if (!was_added(root)) add(root);
  }
}

void Landlock::bind_thread() const {
  check(::syscall(SYS_landlock_restrict_self, ruleset_.get(), 0), "enter a Landlock domain");
}

bool Landlock::is_stale() const {
  return std::ranges::any_of(added_, [](const auto& rule) {
    return anchor_of({rule.first.first, rule.first.second}).inode != rule.second;
  });
}

void Landlock::create(int private_root) {
  const char* const remedy =
      "without BPF LSM, Cordon needs Linux 6.1 or later with landlock in the lsm= boot option";
  const long abi = check(::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION),
                         "use Landlock", remedy);
  handled_ = (LANDLOCK_ACCESS_FS_REFER * 2 - 1) | (abi >= 3 ? kTruncate : 0) | (abi >= 5 ? kDeviceIoctl : 0);
  const RulesetAttributes attributes{handled_, 0, abi >= 6 ? kAbstractSockets : 0};
  ruleset_ = Fd(check(::syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0),
                      "create a Landlock rule set", remedy));
  added_.clear();
  allow(private_root, kWriting | LANDLOCK_ACCESS_FS_MAKE_SOCK);
}

void Landlock::add(const Root& root) {
  const Anchor anchor = anchor_of(root);
  added_[{root.path, root.writable}] = anchor.inode;
  if (anchor.file)
    allow(anchor.file.get(),
          (root.writable ? kWriting : kReading) & (anchor.is_folder ? kWriting : kOnAFile));
  // The cell's own terminals are the only devices that it may control.
  if (!root.writable || !is_within("/dev/pts", root.path)) return;
  if (const Anchor terminals = anchor_of({"/dev/pts"}); terminals.file)
    allow(terminals.file.get(), kReading | kDeviceIoctl);
}

void Landlock::allow(int fd, std::uint64_t rights) {
  const landlock_path_beneath_attr rule{rights & handled_, fd};
  check(::syscall(SYS_landlock_add_rule, ruleset_.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
        "add a Landlock rule");
}

}  // namespace cordon::vmm
