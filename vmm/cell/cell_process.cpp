#include "vmm/cell/cell_process.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "base/error.hpp"
#include "vmm/cell/launcher.hpp"
#include "vmm/channel/socket.hpp"
#include "vmm/linux/access/effects.hpp"
#include "vmm/linux/access/path_call.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/private_files.hpp"
#include "vmm/linux/files/private_room.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/startup.hpp"
#include "vmm/linux/terminals/console.hpp"

namespace cordon::vmm {
namespace {

// Gives the guest one end of a new pipe as `number`, and returns the other.
Fd connect_standard_stream(int number) {
  int ends[2];
  check(::pipe2(ends, O_CLOEXEC), "create a pipe");
  const int guest_end = number == STDIN_FILENO ? 0 : 1;
  expect(process.state.descriptors.put(GuestFd{number}, make_file(Fd(ends[guest_end])), false),
         "give the guest a standard stream");
  if (number == STDOUT_FILENO) cell.standard_output = duplicate(ends[guest_end]);
  if (number == STDERR_FILENO) cell.standard_error = duplicate(ends[guest_end]);
  return Fd(ends[1 - guest_end]);
}

Jailed build_jail(Blueprint& blueprint, std::uint64_t disk_limit) {
  Jailed jailed;
  // The host's /proc still counts in the controller's terms.
  const Result<std::string> pid = read_link(AT_FDCWD, "/proc/self");
  struct stat status {};
  if (!pid || ::stat("/proc/self/ns/pid", &status) < 0)
    throw Error("cannot find a cell in /proc, which must be mounted");
  jailed.init_pid = std::stoi(*pid);
  jailed.pid_namespace = status.st_ino;
  jailed.init = Fd(check(::syscall(SYS_pidfd_open, ::getpid(), 0), "open a cell's pidfd"));

  check(::setsid(), "start a cell's session");
  cell.private_root = enter_private_file_system(blueprint.identity, private_bytes_for(disk_limit),
                                                private_inodes_for(disk_limit));
  check(::fstat(cell.private_root.get(), &status), "examine the private file system");
  jailed.private_device = cell.private_device = status.st_dev;
  cell.terminal_device = mount_private_terminals(kMostTerminals);
  drop_privileges(blueprint.identity);
  die_with_parent(blueprint.spawner);
  blueprint.spawner.reset();

  place_private_folders();
  jailed.private_output =
      Fd(check(::open("output", O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open the private /output"));
  cell.null_input = Fd(check(::open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null"));
  jailed.input = connect_standard_stream(STDIN_FILENO);
  jailed.output = connect_standard_stream(STDOUT_FILENO);
  jailed.errors = connect_standard_stream(STDERR_FILENO);
  cell.usage = CellUsage::create();
  jailed.journal = open_journal();
  process.output.create();
  load_seccomp(std::move(blueprint.seccomp));
  return jailed;
}

// SIGTERM from outside the namespace stops the action. Unlike SIGKILL, it leaves process 1 to save the
// output.
void stop_on_request() {
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int, siginfo_t* sender, void*) {
    const int interrupted_errno = errno;
    if (sender->si_code == SI_USER && sender->si_pid == 0) {
      cell_is_stopping = true;
      ::kill(-1, SIGKILL);
    }
    errno = interrupted_errno;
  };
  check(::sigaction(SIGTERM, &action, nullptr), "let a cell be stopped");
}

[[noreturn]] void supervise(pid_t first, Fd relayed_calls, Fd init_requests, Fd launcher) {
  process.state = {};
  serve_relay(std::move(relayed_calls));
  offer_init_service(std::move(init_requests));
  const Exited exit = launch_until_end_of(first, std::move(launcher));
  // A process that forks as it is killed can leave a child, so this goes on until none is left. It does not
  // wait for the tasks that only destroy VMs.
  do {
    ::kill(-1, SIGKILL);
  } while (!cell.usage->tasks.live().empty() && (::wait(nullptr) > 0 || errno == EINTR));
  process.output.drain();
  drain_console();
  if (!cell.usage->exit_reported) cell.send(exit);
  ::_exit(0);
}

// Before the action starts this is a failed set-up. Afterwards it is a crash, and the guest's parent sees it
// as one.
[[noreturn]] void fail() {
  try {
    throw;
  } catch (const std::exception& error) {
    if (!cell.running) {
      if (cell.usage && ::getpid() <= kFirstGuestPid) cell.usage->exit_reported = true;
      std::set_terminate([] { ::_exit(1); });
      cell.send(Failed{error.what()});
      ::_exit(1);
    }
    const std::string message = std::string("cordon: ") + error.what() + "\n";
    host_call(SYS_write, cell.standard_error.get(), message.data(), message.size()).ignore_error();
  }
  die_of_signal(SIGABRT);
}

}  // namespace

void run_cell(Blueprint& blueprint, SpawnRequest request) {
  std::set_terminate(fail);
  ::signal(SIGCHLD, SIG_DFL);
  cell.channel = std::move(request.channel);
  Jailed jailed = build_jail(blueprint, request.disk_limit);
  Fd launcher;
  std::tie(jailed.launcher, launcher) = socket_pair(SOCK_SEQPACKET);
  cell.send(std::move(jailed));

  stop_on_request();
  Fd relayed_calls = open_relay(), init_requests = open_init_service();
  if (const pid_t first = check(::fork(), "start the guest's first process"))
    supervise(first, std::move(relayed_calls), std::move(init_requests), std::move(launcher));
  launcher.reset();
  relayed_calls.reset();
  init_requests.reset();
  ::signal(SIGTERM, SIG_DFL);
  if (blueprint.image) run_clone(*blueprint.image, std::move(blueprint.template_file), blueprint.rehearse);
  run_program();
}

}  // namespace cordon::vmm
