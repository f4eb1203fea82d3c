#include "vmm/cell/supervised_cell.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>

#include "base/error.hpp"
#include "vmm/channel/socket.hpp"
#include "vmm/jail/jail.hpp"
#include "vmm/linux/sockets/loopback.hpp"

namespace cordon::vmm {
namespace {

// About as fast as a cell can fill huge pages.
constexpr double kFastestBytesPerSecond = 8e9;
constexpr std::chrono::milliseconds kShortestInterval{2};
constexpr std::chrono::milliseconds kLongestInterval{250};
// A cell that is not growing is measured for an eighth of the time at most, if it has the room.
constexpr int kIntervalPerCost = 8;
// How late a measurement may be before the cell waits for it.
constexpr std::chrono::milliseconds kMostLateness{5};
// In case it has grown without running its guest, as by a long read.
constexpr std::chrono::seconds kIntervalWhileAsleep{10};
constexpr std::chrono::seconds kTimeToEnd{1};
constexpr std::chrono::milliseconds kRemovalRetry{50};

Shares* map_shares() {
  void* page = ::mmap(nullptr, sizeof(Shares), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw_errno("allocate a cell's shares");
  return static_cast<Shares*>(page);
}

}  // namespace

SupervisedCell::SupervisedCell(Fd control, int cgroups, std::string cgroup_name)
    : control_(std::move(control)),
      shares_(map_shares(), [](Shares* page) { ::munmap(page, sizeof(Shares)); }) {
  if (cgroups >= 0) cgroup_.emplace(cgroups, std::move(cgroup_name));
}

SupervisedCell::~SupervisedCell() { take_loopback_requests(); }

bool SupervisedCell::fork() try {
  // A datagram socket does not wake the spawner when its peer closes.
  auto [asking, hearing] = socket_pair(SOCK_DGRAM);
  const pid_t pid = fork_into_namespaces(cgroup_ ? cgroup_->fd() : -1, init_);
  if (pid == 0) {
    adopt_loopback_requests(std::move(asking));
    return true;
  }
  loopback_requests_ = std::move(hearing);
  meter_.emplace(pid);
  check(::madvise(shares(), sizeof(Shares), MADV_DONTFORK), "keep a cell's shares from later cells");
  return false;
} catch (const Error&) {
  signal_init(SIGKILL);
  if (cgroup_) cgroup_->remove();
  throw;
}

void SupervisedCell::watch_loopback_requests(int set) {
  epoll_event event{EPOLLIN, {.ptr = this}};
  loopback_set_ = set;
  check(::epoll_ctl(set, EPOLL_CTL_ADD, loopback_requests_.get(), &event), "watch a cell's requests");
}

// Closing is not enough to leave the set, since the keeper or a new cell may have a copy.
Fd SupervisedCell::take_loopback_requests() {
  if (loopback_requests_) ::epoll_ctl(loopback_set_, EPOLL_CTL_DEL, loopback_requests_.get(), nullptr);
  return std::move(loopback_requests_);
}

void SupervisedCell::start_loopback(const Identity& identity) try {
  loopback_.emplace(take_loopback_requests(), init_, cgroup_ ? cgroup_->fd() : -1, identity);
} catch (const Error&) {
  // The cell finds its requests refused.
  return;
}

void SupervisedCell::release() {
  control_.reset();
  signal_init(SIGKILL);
  next_check_ = Clock::now();
}

void SupervisedCell::take_limits() try {
  limits_ = await_message<CellLimits>(control()).value();
  if (!ending_) next_check_ = Clock::now();
  cgroup_ ? cgroup_->set_limits(limits_) : shares_->throttle.cap(limits_.milli_cpus);
} catch (const std::exception& error) {
  end({.failure = error.what()});
}

void SupervisedCell::check_limits(int waker) try {
  const Clock::time_point now = Clock::now();
  if (asleep_ && !shares_->throttle.is_asleep()) {
    asleep_ = false;
    if (!ending_) next_check_ = measured_at_ = now;
  }
  if (now < next_check_) return;
  if (!control_) {
    finished_ = !cgroup_ || cgroup_->remove();
    next_check_ = now + kRemovalRetry;
    return;
  }
  next_check_ = now + kLongestInterval;
  // The id of a process that has ended may be another's by now.
  pollfd ended{init_.get(), POLLIN, 0};
  if (::poll(&ended, 1, 0) == 1) return;
  if (ending_) {
    // Alone, process 1 may wait as long as it likes for the controller to read that output.
    if (meter_->has_guests()) signal_init(SIGKILL);
    return;
  }
  if (now >= limits_.deadline) return end({.limit = Limit::kTime});
  check_memory(waker);
} catch (const std::exception& error) {
  ending_ ? signal_init(SIGKILL) : end({.failure = error.what()});
}

void SupervisedCell::check_memory(int waker) {
  using Seconds = std::chrono::duration<double>;
  const Clock::time_point began = Clock::now();
  const bool has_run = !cgroup_ && meter_->has_run();
  if (cgroup_ || has_run) {
    if (near_limit_ && !cgroup_) meter_->pause(shares_->throttle);
    const std::uint64_t unowned = loopback_ ? loopback_->unowned_bytes() : 0;
    const std::uint64_t rest = limits_.memory - std::min(unowned, limits_.memory);
    const std::uint64_t used =
        unowned + (cgroup_ ? cgroup_->memory_used() : meter_->measure(rest, shares_->throttle));
    if (used > limits_.memory) return end({.limit = Limit::kMemory});
    shares_->throttle.resume();

    const Seconds cost = Clock::now() - began;
    const auto room = static_cast<double>(limits_.memory - used);
    const auto grown = static_cast<double>(used - std::min(used, used_) + 1);
    const Seconds until_full = Seconds(began - measured_at_) * (room / grown);
    // However dear a measurement is, a burst may begin at any moment.
    const Seconds safe(room / kFastestBytesPerSecond);
    const Seconds interval = std::clamp(std::min(cost * kIntervalPerCost, until_full / 4), safe, safe * 1.5);
    interval_ = std::chrono::duration_cast<Clock::duration>(
        std::clamp<Seconds>(interval, kShortestInterval, kLongestInterval));
    near_limit_ = until_full < cost * kIntervalPerCost;
    used_ = used;
  }
  measured_at_ = began;
  if (!cgroup_) shares_->throttle.allow_until(Clock::now() + interval_ + kMostLateness);
  asleep_ = limits_.may_idle && !has_run && shares_->throttle.fall_asleep(waker);
  next_check_ = std::min(Clock::now() + (asleep_ ? kIntervalWhileAsleep : interval_), limits_.deadline);
}

// Process 1 ends the others and passes on their last output. They pause until it gets a processor.
void SupervisedCell::end(const CellVerdict& verdict) try {
  if (std::exchange(ending_, true)) return;
  next_check_ = Clock::now() + kTimeToEnd;
  shares_->throttle.pause();
  // This goes first, so that it is there when the controller hears of the cell's end.
  send_message(control(), verdict);
  signal_init(SIGTERM);
} catch (const Error&) {
  signal_init(SIGKILL);
}

void SupervisedCell::signal_init(int signal) const {
  ::syscall(SYS_pidfd_send_signal, init_.get(), signal, nullptr, 0);
}

}  // namespace cordon::vmm
