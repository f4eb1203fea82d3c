#include "vmm/jail/root_stand_in.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <sstream>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/ordinary_user.hpp"
#include "vmm/channel/socket.hpp"

namespace cordon::vmm {
namespace {

bool has_joined = false;

// A container has only some of the ids, and a map may name no others.
std::string swapped_map(const std::string& own_map) {
  std::string map = fmt::format("{} 0 1\n", kRootStandIn);
  const auto keep = [&](std::uint64_t first, std::uint64_t end) {
    if (first < end) map += fmt::format("{0} {0} {1}\n", first, end - first);
  };
  std::istringstream ranges(own_map);
  for (std::uint64_t first = 0, outside = 0, count = 0; ranges >> first >> outside >> count;) {
    const std::uint64_t end = first + count;
    keep(std::max<std::uint64_t>(first, 1), std::min<std::uint64_t>(end, kRootStandIn));
    if (first <= kRootStandIn && kRootStandIn < end) map += fmt::format("0 {} 1\n", kRootStandIn);
    keep(std::max<std::uint64_t>(first, kRootStandIn + 1), end);
  }
  return map;
}

bool join_with_swapped_ids(pid_t holder) try {
  const std::string folder = "/proc/" + std::to_string(holder);
  for (const std::string name : {"/uid_map", "/gid_map"}) {
    const Fd map(::open((folder + name).c_str(), O_WRONLY | O_CLOEXEC));
    write_all(map.get(), swapped_map(read_file("/proc/self" + name)), name);
  }
  const Fd space(::open((folder + "/ns/user").c_str(), O_RDONLY | O_CLOEXEC));
  return ::setns(space.get(), CLONE_NEWUSER) == 0;
} catch (const Error&) {
  return false;
}

}  // namespace

void stand_in_for_root(std::uint32_t& user, std::uint32_t& group, std::vector<std::uint32_t>& groups) {
  if (user != 0 || ::geteuid() != 0) return;
  // Only a process outside a namespace may map more than one id, so a child makes it and waits.
  auto [near, far] = socket_pair(SOCK_STREAM);
  const auto holder = static_cast<pid_t>(::syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0));
  if (holder < 0) return;
  if (char nothing = 0; holder == 0) {
    near.reset();
    ::_exit(::read(far.get(), &nothing, 1) != 0);
  }
  has_joined = join_with_swapped_ids(holder);
  near.reset();
  TEMP_FAILURE_RETRY(::waitpid(holder, nullptr, 0));
  if (!has_joined) return;
  user = swap_root(user);
  group = swap_root(group);
  std::ranges::transform(groups, groups.begin(), swap_root);
}

bool stands_in_for_root() { return has_joined; }

}  // namespace cordon::vmm
