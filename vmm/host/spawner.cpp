#include "vmm/host/spawner.hpp"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <thread>

#include "base/embedded.hpp"
#include "base/spawn.hpp"
#include "vmm/channel/socket.hpp"
#include "vmm/channel/spawner_messages.hpp"

namespace cordon::vmm {
namespace {

CORDON_EMBEDDED(cell_program)
CORDON_EMBEDDED(cell_hash)

constexpr std::size_t kMaxCellMessage = 16 << 20;

pid_t start_spawner_process(const Fd& socket) {
  static const Fd program = sealed_memory_file("cordon-cell", cell_program());
  const std::string path = "/proc/self/fd/" + std::to_string(program.get());

  // A session of its own keeps the terminal, and the signals typed at it, away from cells.
  SpawnSetup setup(POSIX_SPAWN_SETSID);
  posix_spawn_file_actions_adddup2(&setup.actions, socket.get(), STDIN_FILENO);
  posix_spawn_file_actions_addopen(&setup.actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&setup.actions, STDOUT_FILENO, STDERR_FILENO);

  char name[] = "cordon-cell";
  char* arguments[] = {name, nullptr};
  char* environment[] = {nullptr};
  pid_t pid = -1;
  const int error =
      ::posix_spawn(&pid, path.c_str(), &setup.actions, &setup.attributes, arguments, environment);
  errno = error;
  if (error) throw_errno("start the cell program", "/proc must be mounted, and vm.memfd_noexec must be 0");
  return pid;
}

}  // namespace

std::string_view build_id() { return cell_hash(); }

void CellChannel::send(Start start) { send_message(socket_.get(), std::move(start)); }

void CellChannel::release() { send_message(socket_.get(), Release{}); }

std::optional<CellMessage> CellChannel::receive() {
  Packet packet;
  const Reception reception = receive_packet(socket_.get(), MSG_DONTWAIT, kMaxCellMessage, packet);
  closed_ = reception == Reception::kClosed;
  if (reception != Reception::kReceived) return std::nullopt;
  return Decoder::decode<CellMessage>(packet.bytes, std::move(packet.fds));
}

Spawner::Spawner(const SpawnerOptions& options) {
  SpawnerSetup setup{.uid = options.uid,
                     .gid = options.gid,
                     .groups = options.groups,
                     .kvm = duplicate(options.kvm),
                     .template_file = options.template_file < 0 ? Fd() : duplicate(options.template_file),
                     .rehearse = options.rehearse};
  for (const int fd : options.held) setup.held.push_back(duplicate(fd));

  auto [near, far] = socket_pair(SOCK_SEQPACKET);
  send_message(near.get(), std::move(setup));
  pid_ = start_spawner_process(far);
  socket_ = std::move(near);
}

Spawner::~Spawner() {
  ::kill(pid_, SIGKILL);
  // Freeing a template takes a while, and nobody needs to wait for that.
  std::thread([pid = pid_] { TEMP_FAILURE_RETRY(::waitpid(pid, nullptr, 0)); }).detach();
}

CellChannel Spawner::spawn(std::uint64_t disk_limit) {
  auto [near, far] = socket_pair(SOCK_SEQPACKET);
  send_message(socket_.get(), SpawnRequest{std::move(far), disk_limit});
  return CellChannel(std::move(near));
}

}  // namespace cordon::vmm
