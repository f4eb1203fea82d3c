// The cell program. The controller starts it as a spawner, which forks a cell for each request, and
// supervises them, until the controller closes the socket.
#include <sys/stat.h>

#include <cstdio>

#include "vmm/cell/cell_process.hpp"
#include "vmm/cell/supervisor.hpp"
#include "vmm/channel/socket.hpp"
#include "vmm/jail/root_stand_in.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/system_reports.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/signals.hpp"
#include "vmm/linux/syscall_table.hpp"

namespace cordon::vmm {
namespace {

constexpr int kControllerSocket = STDIN_FILENO;

SyscallPath chosen_syscall_path() {
  const char* const choice = std::getenv("CORDON_SYSCALLS");
  if (!choice || !*choice) return SyscallPath::kFastest;
  if (std::string_view(choice) == "exits") return SyscallPath::kExits;
  if (std::string_view(choice) == "mailbox") return SyscallPath::kMailbox;
  throw Error("CORDON_SYSCALLS must be exits or mailbox, or not be set");
}

Blueprint prepare(SpawnerSetup setup) {
  syscall_path = chosen_syscall_path();
  Blueprint blueprint{
      .identity = {setup.uid, setup.gid, std::move(setup.groups)},
      .seccomp = cell_filter(),
      .spawner = Fd(check(::syscall(SYS_pidfd_open, ::getpid(), 0), "open the spawner's pidfd")),
      .template_file = std::move(setup.template_file),
      .rehearse = setup.rehearse};
  cell.held = std::move(setup.held);
  cell.kvm = new Kvm(std::move(setup.kvm));
  gain_namespace_rights(blueprint.identity);
  prepare_dispatch();
  note_host_limits();
  GuestMemory::reserve();
  if (blueprint.template_file) blueprint.image = load_template(blueprint.template_file);

  // A guest has a limit of its own, and the cell needs descriptors on top of that.
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  ::umask(022);
  ::signal(SIGCHLD, SIG_IGN);
  // The supervisor may kick a cell that has no handler yet.
  ::signal(kKickSignal, SIG_IGN);
  return blueprint;
}

void refuse(const SpawnRequest& request, const std::string& reason) try {
  send_message(request.channel.get(), CellMessage(Failed{reason}));
} catch (const Error&) {
  // Nobody is waiting for that cell any more.
  return;
}

// A new cell must not keep what controls it and its neighbours.
void close_spawners_descriptors(const Blueprint& blueprint, const SpawnRequest& request) {
  std::vector<int> kept = cell.descriptors();
  kept.insert(kept.end(), {request.channel.get(), blueprint.spawner.get(), blueprint.template_file.get()});
  close_all_except(std::move(kept));
}

[[noreturn]] void serve() {
  close_all_except({STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  std::optional<Blueprint> blueprint;
  std::optional<Supervisor> supervisor;
  std::string failure;
  try {
    SpawnerSetup setup = await_message<SpawnerSetup>(kControllerSocket).value();
    UserQuota::learn_limits();
    stand_in_for_root(setup.uid, setup.gid, setup.groups);
    supervisor.emplace(std::move(setup.doorbell), std::move(setup.cgroups),
                       Identity{setup.uid, setup.gid, setup.groups});
    setup.held.push_back(supervisor->take_waker());
    blueprint = prepare(std::move(setup));
  } catch (const std::exception& error) {
    failure = error.what();
  }
  while (true) {
    if (blueprint) supervisor->run_until_readable(kControllerSocket);
    std::optional<SpawnRequest> request = await_message<SpawnRequest>(kControllerSocket);
    if (!request) ::_exit(0);
    try {
      if (!blueprint) throw Error(failure);
      cell.shares = supervisor->fork_cell(*request);
      if (!cell.shares) continue;
    } catch (const Error& error) {
      refuse(*request, error.what());
      continue;
    }
    close_spawners_descriptors(*blueprint, *request);
    run_cell(*blueprint, std::move(*request));
  }
}

}  // namespace
}  // namespace cordon::vmm

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--manual")
    return std::fputs(cordon::vmm::syscall_manual().c_str(), stdout) < 0;
  cordon::vmm::serve();
}
