#include "vmm/cell/supervisor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>

#include "base/error.hpp"

namespace cordon::vmm {

Supervisor::Supervisor(Fd doorbell, Fd cgroups, Identity identity)
    : doorbell_(std::move(doorbell)),
      cgroups_(std::move(cgroups)),
      controls_(check(::epoll_create1(EPOLL_CLOEXEC), "create an epoll set")),
      loopbacks_(check(::epoll_create1(EPOLL_CLOEXEC), "create an epoll set")),
      identity_(std::move(identity)) {
  int ends[2];
  check(::pipe2(ends, O_CLOEXEC | O_NONBLOCK), "create a pipe");
  wakings_ = Fd(ends[0]);
  waker_ = Fd(waker_number_ = ends[1]);
}

Shares* Supervisor::fork_cell(SpawnRequest& request) {
  SupervisedCell& added = cells_.emplace_back(std::move(request.control), cgroups_.get(), request.cgroup);
  try {
    if (added.fork()) return added.shares();
    epoll_event event{EPOLLIN, {.ptr = &added}};
    added.watch_loopback_requests(loopbacks_.get());
    check(::epoll_ctl(controls_.get(), EPOLL_CTL_ADD, added.control(), &event), "watch a cell's limits");
  } catch (const Error&) {
    cells_.pop_back();
    throw;
  }
  return nullptr;
}

void Supervisor::hear_controller() {
  for (epoll_event event{}; ::epoll_wait(controls_.get(), &event, 1, 0) == 1;) {
    auto& supervised = *static_cast<SupervisedCell*>(event.data.ptr);
    // Closing is not enough to leave the set: a cell that has just been forked still has a copy.
    if (event.events & EPOLLHUP) {
      ::epoll_ctl(controls_.get(), EPOLL_CTL_DEL, supervised.control(), nullptr);
      supervised.release();
    } else {
      supervised.take_limits();
    }
  }
}

void Supervisor::hear_cells() {
  for (epoll_event event{}; ::epoll_wait(loopbacks_.get(), &event, 1, 0) == 1;)
    static_cast<SupervisedCell*>(event.data.ptr)->start_loopback(identity_);
}

void Supervisor::run_until_readable(int socket) {
  using Clock = SupervisedCell::Clock;
  pollfd sources[] = {{socket, POLLIN, 0},
                      {doorbell_.get(), POLLIN, 0},
                      {loopbacks_.get(), POLLIN, 0},
                      {wakings_.get(), POLLIN, 0}};
  while (!sources[0].revents) {
    hear_controller();
    Clock::time_point next = Clock::time_point::max();
    for (SupervisedCell& supervised : cells_) supervised.check_limits(waker_number_);
    cells_.remove_if([](const SupervisedCell& supervised) { return supervised.is_finished(); });
    for (const SupervisedCell& supervised : cells_) next = std::min(next, supervised.next_check());

    const std::int64_t wait = std::max(next - Clock::now(), Clock::duration()).count();
    const timespec timeout{wait / std::nano::den, wait % std::nano::den};
    check(TEMP_FAILURE_RETRY(::ppoll(sources, std::size(sources), &timeout, nullptr)), "wait for a request");
    std::uint64_t rings = 0;
    if (sources[1].revents) TEMP_FAILURE_RETRY(::read(doorbell_.get(), &rings, sizeof rings));
    if (sources[2].revents) hear_cells();
    char wakings[256];
    if (sources[3].revents) TEMP_FAILURE_RETRY(::read(wakings_.get(), wakings, sizeof wakings));
  }
}

}  // namespace cordon::vmm
