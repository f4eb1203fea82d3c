#include "vmm/host/spawner.hpp"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include <thread>

#include "base/embedded.hpp"
#include "base/spawn.hpp"
#include "vmm/channel/socket.hpp"
#include "vmm/host/cgroups.hpp"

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
  const char* const path_choice = std::getenv("CORDON_SYSCALLS");
  std::string variable = std::string("CORDON_SYSCALLS=") + (path_choice ? path_choice : "");
  char* environment[] = {variable.data(), nullptr};
  pid_t pid = -1;
  const int error =
      ::posix_spawn(&pid, path.c_str(), &setup.actions, &setup.attributes, arguments, environment);
  errno = error;
  if (error) throw_errno("start the cell program", "/proc must be mounted, and vm.memfd_noexec must be 0");
  return pid;
}

}  // namespace

std::string_view build_id() { return cell_hash(); }

Doorbell::Doorbell()
    : timer_(check(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "create a timer")) {}

void Doorbell::ring_soon(std::chrono::steady_clock::time_point deadline) {
  constexpr std::chrono::milliseconds kDelay{5};
  const auto now = std::chrono::steady_clock::now();
  if (now < rings_at_ && rings_at_ <= deadline) return;
  rings_at_ = std::min(now + kDelay, deadline);
  const std::int64_t time = rings_at_.time_since_epoch().count();
  const itimerspec setting{.it_value = {time / std::nano::den, time % std::nano::den}};
  check(::timerfd_settime(fd(), TFD_TIMER_ABSTIME, &setting, nullptr), "set a spawner's timer");
}

void CellChannel::send(Start start) { send_message(socket_.get(), std::move(start)); }

void CellChannel::release(const CellLimits& limits) {
  // The limits go first: the controller could be stopped between any two of these.
  send_message(control_.get(), limits);
  doorbell_->ring_soon(limits.deadline);
  send_message(socket_.get(), Release{});
}

std::optional<CellVerdict> CellChannel::verdict(const std::optional<Exited>& exit) {
  Packet packet;
  if (receive_packet(control_.get(), MSG_DONTWAIT, kMaxCellMessage, packet) == Reception::kReceived) {
    CellVerdict verdict = Decoder::decode<CellVerdict>(packet.bytes);
    // A cell outlives its guest until the controller destroys it, which a stopped controller does late.
    const bool ended_in_time = verdict.limit == Limit::kTime && exit && exit->signal != SIGKILL;
    if (!ended_in_time) return verdict;
  }
  const bool succeeded = exit && exit->code == 0 && exit->signal == 0;
  if (!succeeded && delegated_cgroups().ran_out_of_memory(cgroup_)) return CellVerdict{Limit::kMemory};
  return std::nullopt;
}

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
                     .rehearse = options.rehearse,
                     .doorbell = duplicate(doorbell_->fd())};
  if (const Fd& cgroups = delegated_cgroups().folder) setup.cgroups = duplicate(cgroups.get());
  for (const int fd : options.held) setup.held.push_back(duplicate(fd));

  auto [near, far] = socket_pair(SOCK_SEQPACKET);
  send_message(near.get(), std::move(setup));
  pid_ = start_spawner_process(far);
  socket_ = std::move(near);
}

Spawner::~Spawner() {
  ::kill(pid_, SIGKILL);
  // Freeing a template takes a while, and nobody needs to wait for that.
  std::thread([pid = pid_, prefix = cgroup_prefix()] {
    TEMP_FAILURE_RETRY(::waitpid(pid, nullptr, 0));
    delegated_cgroups().remove_all(prefix);
  }).detach();
}

CellChannel Spawner::spawn(std::uint64_t disk_limit) {
  auto [near, far] = socket_pair(SOCK_SEQPACKET);
  auto [control, far_control] = socket_pair(SOCK_SEQPACKET);
  std::string cgroup = cgroup_prefix() + std::to_string(++spawned_);
  send_message(socket_.get(), SpawnRequest{std::move(far), disk_limit, std::move(far_control), cgroup});
  return {std::move(near), std::move(control), doorbell_, std::move(cgroup)};
}

}  // namespace cordon::vmm
