#include "userspace/cli/hook/user_service.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <chrono>
#include <filesystem>
#include <thread>

#include "base/embedded.hpp"
#include "base/error.hpp"
#include "base/spawn.hpp"
#include "userspace/api/unix_socket.hpp"
#include "userspace/audit/log.hpp"
#include "userspace/cli/hook/host.hpp"
#include "userspace/cli/hook/settings.hpp"
#include "userspace/common/expected.hpp"

CORDON_EMBEDDED(coding_agent_policy)

namespace cordon::hook {
namespace {

// Not under the home folder, whose path may be too long for a socket's.
std::string private_runtime_folder() {
  const std::string runtime = path_variable("XDG_RUNTIME_DIR");
  std::string folder = runtime.empty() ? fmt::format("/tmp/cordon-{}", ::geteuid()) : runtime + "/cordon";
  if (::mkdir(folder.c_str(), 0700) < 0 && errno != EEXIST) throw_errno("create " + folder);
  struct stat status {};
  check(::lstat(folder.c_str(), &status), "examine " + folder);
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() || (status.st_mode & 077))
    throw Error(folder + " must be a folder of yours with mode 0700; remove it, or set XDG_RUNTIME_DIR");
  return folder;
}

}  // namespace

std::string own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

UserService::UserService(std::vector<std::string> policies, std::vector<std::string> ceilings,
                         std::string audit_log)
    : policies_(std::move(policies)),
      ceilings_(std::move(ceilings)),
      audit_log_(audit_log.empty() ? audit::default_log_path() : std::move(audit_log)),
      folder_(private_runtime_folder()) {
  const std::string identity = fmt::format("{}\n\n{}\n\n{}\n{}", fmt::join(policies_, "\n"),
                                           fmt::join(ceilings_, "\n"), audit_log_, CORDON_VERSION);
  stem_ = fmt::format("{}/{:016x}", folder_, std::hash<std::string>()(identity));
}

bool UserService::is_listening() const {
  return static_cast<bool>(expect_from([this] { return api::connect_to_controller(socket()); }));
}

std::vector<std::string> UserService::command_line() const {
  std::vector<std::string> words = {own_program(), "serve",       "--on-demand", "--socket",
                                    socket(),      "--audit-log", audit_log_};
  for (const std::string& path : policies_) words.insert(words.end(), {"--policy", path});
  for (const std::string& path : ceilings_) words.insert(words.end(), {"--ceiling", path});
  if (!policies_.empty()) return words;
  const std::string built_in = stem_ + "/coding-agent.toml";
  replace_file(built_in, coding_agent_policy());
  words.insert(words.end(), {"--policy", built_in});
  return words;
}

void UserService::start_unless_running() const {
  if (is_listening()) return;
  // A host makes several calls at once.
  const std::string messages = stem_ + ".log";
  const Fd lock(check(::open(messages.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), "open " + messages));
  check(::flock(lock.get(), LOCK_EX), "lock " + messages);
  if (is_listening()) return;

  std::vector<std::string> words = command_line();
  const std::vector<char*> argv = null_terminated(words);
  // It must outlive the host's process group, and hold none of the pipes that the host waits for.
  SpawnSetup setup(POSIX_SPAWN_SETSID);
  posix_spawn_file_actions_addopen(&setup.actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
  posix_spawn_file_actions_adddup2(&setup.actions, STDIN_FILENO, STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&setup.actions, STDERR_FILENO, messages.c_str(), O_WRONLY | O_TRUNC, 0);
  posix_spawn_file_actions_addclosefrom_np(&setup.actions, STDERR_FILENO + 1);
  posix_spawn_file_actions_addchdir_np(&setup.actions, "/");
  pid_t pid = 0;
  errno = ::posix_spawn(&pid, argv[0], &setup.actions, &setup.attributes, argv.data(), environ);
  if (errno != 0) throw_errno("start a controller");
  while (!is_listening()) {
    if (::waitpid(pid, nullptr, WNOHANG) != 0) {
      // One that an earlier hook gave up on may have got there first.
      if (is_listening()) return;
      throw Error("cannot start a controller:\n" + read_file(messages));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace cordon::hook
