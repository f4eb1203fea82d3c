#include <fcntl.h>
#include <fmt/core.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "tests/unit/enforce/kernel_fixture.hpp"

namespace cordon::enforce {
namespace {

// One call, made from inside a folder that holds `file` and `folder`.
struct Call {
  const char* name;
  bool writes;
  const char* operation;
  const char* target;
  long (*make)();
};

// The smallest access control list: owner, group and others.
constexpr std::uint32_t kAcl[] = {2, 0x60001, ~0U, 0x40004, ~0U, 0x40020, ~0U};
constexpr const char* kAclName = "system.posix_acl_access";

long stat_of(const char* path) {
  struct stat status {};
  return ::stat(path, &status);
}

// As a cell makes these calls. Whether an attribute exists or is supported is beside the point.
long on_attribute(long call, const void* name, const void* value = nullptr, std::size_t size = 0) {
  const long result = ::syscall(call, "file", name, value, size, 0L, long{::open("file", O_PATH)});
  return result < 0 && (errno == ENODATA || errno == ENOTSUP) ? 0 : result;
}

long touch(const char* path, const char* held) {
  return ::syscall(SYS_utimensat, AT_FDCWD, path, nullptr, 0L, 0L, long{::open(held, O_PATH)});
}

#define CALL(expression) [] { return static_cast<long>(expression); }
constexpr Call kCalls[] = {
    {"read", false, "read", "/file", CALL(::open("file", O_RDONLY))},
    {"list", false, "list", "/folder", CALL(::open("folder", O_RDONLY))},
    {"stat", false, "stat", "/file", CALL(stat_of("file"))},
    {"getxattr", false, "getxattr", "/file", CALL(on_attribute(SYS_getxattr, "user.a"))},
    {"get acl", false, "getxattr", "/file", CALL(on_attribute(SYS_getxattr, kAclName))},
    {"listxattr", false, "getxattr", "/file", CALL(on_attribute(SYS_listxattr, nullptr))},
    {"write", true, "write", "/file", CALL(::open("file", O_WRONLY | O_TRUNC | O_CREAT, 0600))},
    {"no access mode", true, "write", "/file", CALL(::open("file", O_ACCMODE))},
    {"O_TRUNC", true, "truncate", "/file", CALL(::open("file", O_RDONLY | O_TRUNC))},
    {"truncate", true, "truncate", "/file", CALL(::truncate("file", 1))},
    {"O_CREAT", true, "create", "/new", CALL(::open("new", O_RDONLY | O_CREAT, 0600))},
    {"mkdir", true, "create", "/new-folder", CALL(::mkdir("new-folder", 0700))},
    {"mkfifo", true, "create", "/fifo", CALL(::mkfifo("fifo", 0600))},
    {"symlink", true, "create", "/symlink", CALL(::symlink("file", "symlink"))},
    {"chmod", true, "setattr", "/file", CALL(::chmod("file", 0600))},
    {"chown", true, "setattr", "/file", CALL(::chown("file", 1, 1))},
    {"touch", true, "setattr", "/file", CALL(touch("file", "file"))},
    {"setxattr", true, "setxattr", "/file", CALL(on_attribute(SYS_setxattr, "user.a", "b", 1))},
    {"removexattr", true, "setxattr", "/file", CALL(on_attribute(SYS_removexattr, "user.a"))},
    {"set acl", true, "setxattr", "/file", CALL(on_attribute(SYS_setxattr, kAclName, kAcl, sizeof kAcl))},
    {"remove acl", true, "setxattr", "/file", CALL(on_attribute(SYS_removexattr, kAclName))},
    {"link", true, "link", "/file", CALL(::link("file", "link"))},
    {"rename", true, "rename", "/folder",
     CALL(::rename("folder", "moved") || ::rename("moved", "folder") ? -1 : 0)},
    {"unlink", true, "remove", "/file", CALL(::unlink("file"))},
    {"rmdir", true, "remove", "/folder", CALL(::rmdir("folder"))},
};

class KernelFiles : public Kernel, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    Kernel::SetUp();
    if (IsSkipped() || HasFailure()) return;
    root_ = new_folder(GetParam());
    for (const char* tree : {"/rw", "/ro", "/none", "/rw/nest/denied"}) {
      put(root_ + tree + "/file");
      std::filesystem::create_directory(root_ + tree + "/folder");
    }
    use_policy(fmt::format(R"([files]
      read = ["{0}/ro"]
      write = ["{0}/rw"]
      deny = ["{0}/rw/nest/denied"])",
                           root_));
    std::filesystem::current_path(root_);
  }

  static constexpr const char* kDenyRule = "policy1.toml:5";
  std::string root_;
};

INSTANTIATE_TEST_SUITE_P(On, KernelFiles, testing::Values("tmpfs", "ext4", "overlayfs"));

TEST_P(KernelFiles, RefusesEachOperation) {
  for (const std::string tree : {"/rw", "/ro", "/none", "/rw/nest/denied"}) {
    std::filesystem::current_path(root_ + tree);
    for (const Call& call : kCalls) {
      SCOPED_TRACE(tree + " " + call.name);
      if (tree == "/rw" || (tree == "/ro" && !call.writes)) {
        EXPECT_EQ(attempt(call.make), Outcome{});
        continue;
      }
      const std::string event = call.operation + (" " + root_) + tree + call.target;
      EXPECT_EQ(attempt(call.make), refusal(event, tree.ends_with("denied") ? kDenyRule : "default-deny"));
      EXPECT_EQ(std::filesystem::file_size("file"), 7);
      EXPECT_EQ(std::distance(std::filesystem::directory_iterator("."), {}), 2);
    }
  }
}

TEST_P(KernelFiles, ChecksBothEndsOfAMove) {
  const auto exchange = [](const char* from, const char* to) {
    return [=] { return ::renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_EXCHANGE); };
  };
  EXPECT_EQ(attempt(CALL(::link("ro/file", "rw/new"))), refusal("link " + root_ + "/ro/file"));
  EXPECT_EQ(attempt(CALL(::link("rw/file", "ro/new"))), refusal("link " + root_ + "/ro/new"));
  EXPECT_EQ(attempt(CALL(::rename("ro/file", "rw/new"))), refusal("rename " + root_ + "/ro/file"));
  EXPECT_EQ(attempt(CALL(::rename("rw/file", "ro/new"))), refusal("rename " + root_ + "/ro/new"));
  EXPECT_EQ(attempt(exchange("rw/file", "ro/file")), refusal("rename " + root_ + "/ro/file"));
  EXPECT_EQ(attempt(exchange("ro/file", "rw/file")), refusal("rename " + root_ + "/ro/file"));
  EXPECT_EQ(attempt(CALL(::rename("rw/nest", "rw/new"))),
            refusal("rename " + root_ + "/rw/new", "safeguard"));
  EXPECT_EQ(attempt(exchange("rw/file", "rw/nest")), refusal("rename " + root_ + "/rw/file", "safeguard"));
  EXPECT_EQ(attempt(exchange("rw/file", "rw/folder")), Outcome{});
}

TEST_P(KernelFiles, JudgesTheMountThatWasUsed) {
  const std::string tree = root_ + "/rw/folder";
  put(tree + "/inner/file");
  ASSERT_EQ(::mount(tree.c_str(), "ro/folder", nullptr, MS_BIND, nullptr), 0);
  EXPECT_EQ(attempt(CALL(::open("rw/folder/inner/file", O_WRONLY))), Outcome{});
  EXPECT_EQ(attempt(CALL(::open("ro/folder/inner/file", O_WRONLY))),
            refusal("write " + root_ + "/ro/folder/inner/file"));
  EXPECT_EQ(attempt(CALL(touch("rw/folder/inner/file", "rw/folder/inner/file"))), Outcome{});
  EXPECT_EQ(attempt(CALL(touch("ro/folder/inner/file", "ro/folder/inner/file"))),
            refusal("setattr " + root_ + "/ro/folder/inner/file"));
  for (const char* held : {"rw/file", "missing"}) {
    EXPECT_EQ(attempt([&] { return touch("ro/folder/inner/file", held); }).error, CORDON_REFUSED) << held;
  }

  // Moved out from under its mount, a folder has no path there.
  const Fd inner(::open("ro/folder/inner", O_PATH));
  std::filesystem::rename(tree + "/inner", "none/inner");
  const Outcome outcome = attempt([&] { return ::openat(inner.get(), "file", O_RDONLY); });
  EXPECT_EQ(outcome.error, CORDON_REFUSED);
  ASSERT_EQ(outcome.events.size(), 1);
  EXPECT_TRUE(outcome.events[0].ends_with("/none/inner/file unresolved")) << outcome.events[0];
}

TEST_F(Kernel, CopyUpChangesNoVerdict) {
  const std::string root = new_folder("ext4");
  for (const char* file : {"/lower/rw/file", "/lower/ro/file", "/upper/x", "/work/x", "/merged/x"})
    put(root + file);
  std::filesystem::current_path(root);
  ASSERT_EQ(::mount("overlay", "merged", "overlay", 0, "lowerdir=lower,upperdir=upper,workdir=work"), 0);
  use_policy(fmt::format("[files]\nread = ['{0}/merged/ro']\nwrite = ['{0}/merged/rw']", root));
  EXPECT_EQ(attempt(CALL(::open("merged/rw/file", O_RDONLY))), Outcome{});
  EXPECT_EQ(attempt(CALL(::open("merged/rw/file", O_RDWR))), Outcome{});
  EXPECT_TRUE(std::filesystem::exists("upper/rw/file"));
  EXPECT_EQ(attempt(CALL(::open("merged/rw/file", O_RDONLY))), Outcome{});
  EXPECT_EQ(attempt(CALL(::open("merged/ro/file", O_RDWR))), refusal("write " + root + "/merged/ro/file"));
  EXPECT_EQ(attempt(CALL(::open("upper/rw/file", O_RDONLY))), refusal("read " + root + "/upper/rw/file"));
}

TEST_F(Kernel, PathBeyondTheLimitIsUnresolved) {
  std::string path = new_folder();
  use_policy("[files]\nwrite = ['" + path + "']");
  std::filesystem::current_path(path);
  for (; path.size() < 4000; path += "/d") {
    ASSERT_EQ(::mkdir("d", 0700), 0);
    ASSERT_EQ(::chdir("d"), 0);
  }
  std::string name(CORDON_MAX_PATH - path.size() - 1, 'n');
  const auto create = [&] { return ::creat(name.c_str(), 0600); };
  EXPECT_EQ(attempt(create), Outcome{});
  name += 'n';
  const Outcome outcome = attempt(create);
  EXPECT_EQ(outcome.error, CORDON_REFUSED);
  ASSERT_EQ(outcome.events.size(), 1);
  EXPECT_TRUE(outcome.events[0].ends_with(name + " unresolved"));
}

TEST_F(Kernel, GrantedRootCannotBecomeALink) {
  const std::string root = new_folder();
  std::filesystem::current_path(root);
  put("a/file");
  std::filesystem::create_symlink("/", "a/link");
  use_policy(fmt::format("[files]\nwrite = ['{0}/a', '{0}/b']", root));
  EXPECT_EQ(attempt(CALL(::symlink("/", "b"))), refusal("create " + root + "/b", "safeguard"));
  EXPECT_EQ(attempt(CALL(::rename("a/link", "b"))), refusal("rename " + root + "/b", "safeguard"));
  EXPECT_EQ(attempt(CALL(::link("a/link", "b"))), refusal("link " + root + "/b", "safeguard"));
  EXPECT_EQ(attempt(CALL(::rename("a/file", "b"))), Outcome{});
}

TEST_F(Kernel, PrivateFilesHaveTheirOwnNames) {
  const std::string root = new_folder();
  ASSERT_EQ(::mount("tmpfs", root.c_str(), "tmpfs", 0, nullptr), 0);
  std::filesystem::current_path(root);
  std::filesystem::create_directory("tmp");
  use_policy("[files]\ndeny = ['**/.env']");
  EXPECT_EQ(attempt(CALL(::open("tmp", O_TMPFILE | O_RDWR, 0600))), refusal("create " + root + "/tmp"));
  struct stat status {};
  ASSERT_EQ(::stat(".", &status), 0);
  private_device_ = status.st_dev;
  EXPECT_EQ(attempt(CALL(::futimens(::open("tmp", O_TMPFILE | O_RDWR, 0600), nullptr))), Outcome{});
  EXPECT_EQ(attempt(CALL(::creat("tmp/.env", 0600))), refusal("create /tmp/.env", "policy1.toml:3"));
}

long map_executable(int fd) {
  return ::mmap(nullptr, 1, PROT_EXEC, MAP_PRIVATE, fd, 0) == MAP_FAILED ? -1 : 0;
}

TEST_F(Kernel, RunsOnlyAllowedProgramsAndNeverByExecve) {
  use_policy("[files]\nread = ['/usr/bin']\n[exec]\nallow = ['/usr/bin/true']");
  EXPECT_EQ(attempt(CALL(::open("/usr/bin/true", O_RDONLY | O_ASYNC))), Outcome{});
  EXPECT_EQ(attempt(CALL(map_executable(::open("/usr/bin/true", O_RDONLY)))), Outcome{});
  EXPECT_EQ(attempt(CALL(::open("/usr/bin/false", O_RDONLY | O_ASYNC))), refusal("exec /usr/bin/false"));
  EXPECT_EQ(attempt(CALL(map_executable(::open("/usr/bin/false", O_RDONLY)))),
            refusal("exec /usr/bin/false"));
  EXPECT_EQ(attempt(CALL(map_executable(::memfd_create("code", 0)))), refusal("exec /memfd:code"));
  EXPECT_EQ(attempt(CALL(::execl("/usr/bin/true", "true", nullptr))), refusal("exec /usr/bin/true"));
  EXPECT_EQ(attempt(CALL(::unshare(CLONE_NEWUSER))).error, CORDON_REFUSED);
}

TEST_F(Kernel, ProcOffersOnlyTheCellsOwnDescriptors) {
  use_policy("[files]\nread = ['/usr/bin']");
  const Fd held(::open("/usr/bin/true", O_PATH));
  const std::string link = "/fd/" + std::to_string(held.get());
  const std::string other = "/proc/" + std::to_string(::getpid());
  char text[64];
  EXPECT_EQ(attempt([&] { return ::open(("/proc/self" + link).c_str(), O_RDONLY); }), Outcome{});
  EXPECT_EQ(attempt([&] { return ::readlink(("/proc/self" + link).c_str(), text, sizeof text); }), Outcome{});
  EXPECT_EQ(attempt([&] { return ::open(("/proc/self" + link).c_str(), O_WRONLY); }).error, EROFS);
  EXPECT_EQ(attempt([&] { return ::open((other + link).c_str(), O_RDONLY); }),
            refusal("stat /" + std::to_string(::getpid()) + link));
  EXPECT_EQ(attempt(CALL(::open("/proc/version", O_RDONLY))), refusal("read /proc/version"));
  EXPECT_EQ(attempt(CALL(::open("/proc/self/mem", O_RDWR))).error, CORDON_REFUSED);
  EXPECT_EQ(attempt([&] { return ::readlink("/proc/self/exe", text, sizeof text); }).error, CORDON_REFUSED);
}

TEST_F(Kernel, ProcOffersOnlyTheStatOfTheCellsOwnTasks) {
  use_policy("");
  const std::string other = "/proc/" + std::to_string(::getpid()) + "/stat";
  EXPECT_EQ(attempt(CALL(::open("/proc/self/stat", O_RDONLY))), Outcome{});
  EXPECT_EQ(attempt(CALL(::open("/proc/thread-self/stat", O_RDONLY))), Outcome{});
  EXPECT_EQ(attempt([&] { return ::open(other.c_str(), O_RDONLY); }), refusal("read " + other));
  EXPECT_EQ(attempt(CALL(::open("/proc/stat", O_RDONLY))), refusal("read /proc/stat"));
  EXPECT_EQ(attempt(CALL(::open("/proc/self/status", O_RDONLY))).error, CORDON_REFUSED);
}

TEST_F(Kernel, NamelessDescriptorsKeepWorking) {
  use_policy("");
  struct stat status {};
  int ends[2];
  EXPECT_EQ(attempt([&] { return ::pipe(ends) | ::fstat(ends[0], &status) | ::futimens(ends[0], nullptr); }),
            Outcome{});
  EXPECT_EQ(attempt([&] { return ::fstat(::eventfd(0, 0), &status); }), Outcome{});
  EXPECT_EQ(attempt(CALL(::ftruncate(::memfd_create("memory", 0), 1))), Outcome{});
}

}  // namespace
}  // namespace cordon::enforce
