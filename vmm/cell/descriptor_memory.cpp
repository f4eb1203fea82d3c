#include "vmm/cell/descriptor_memory.hpp"

#include <linux/sock_diag.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/fd.hpp"
#include "vmm/cell/proc_files.hpp"
#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {
namespace {

// Several times the true size, so that one action reaches its limit long before its user's quota of watches.
constexpr std::uint64_t kBytesPerWatchOrLock = 1024;
// What the kernel takes for a message of one byte.
constexpr std::uint64_t kBytesPerMessage = 768;

std::uint64_t occurrences(const std::string& text, std::string_view word) {
  std::uint64_t count = 0;
  for (std::size_t at = text.find(word); at != text.npos; at = text.find(word, at + 1)) ++count;
  return count;
}

std::uint64_t unread_bytes(const Fd& file) {
  int count = 0;
  ::ioctl(file.get(), FIONREAD, &count);
  return count;
}

// A writer can make each byte take a page.
std::uint64_t pipe_memory(const Fd& pipe) {
  return std::min<std::uint64_t>(unread_bytes(pipe) * ::getpagesize(),
                                 std::max(::fcntl(pipe.get(), F_GETPIPE_SZ), 0));
}

int option_of(const Fd& socket, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  ::getsockopt(socket.get(), SOL_SOCKET, name, &value, &size);
  return value;
}

void add_socket(const Fd& socket, DescriptorMemory& memory) {
  std::uint32_t counts[SK_MEMINFO_VARS] = {};
  socklen_t size = sizeof counts;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_MEMINFO, counts, &size);
  const std::uint64_t received = counts[SK_MEMINFO_RMEM_ALLOC];
  memory.bytes += received + std::max(counts[SK_MEMINFO_WMEM_ALLOC], counts[SK_MEMINFO_WMEM_QUEUED]);

  // A Unix socket's data is charged to its sender, which may have closed.
  pollfd state{socket.get(), POLLIN | POLLRDHUP, 0};
  if (received || ::poll(&state, 1, 0) != 1) return;
  if (option_of(socket, SO_ACCEPTCONN)) {
    // The loopback's keeper counts what waits on a TCP listener.
    memory.has_backlog = option_of(socket, SO_DOMAIN) == AF_UNIX;
  } else if (state.revents & POLLRDHUP) {
    const std::uint64_t unread = unread_bytes(socket);
    memory.bytes += std::max(unread, std::min(unread * kBytesPerMessage, kUsualSocketBuffer));
  } else if (option_of(socket, SO_TYPE) == SOCK_DGRAM) {
    // Only the size of the first datagram is known.
    memory.bytes += std::max(unread_bytes(socket), kUsualSocketBuffer);
  }
}

// A watch pins its inode, and an event takes about twice what reading it gives.
DescriptorMemory watcher_memory(const Fd& watcher, const std::string& report) {
  constexpr std::uint64_t kBytesPerWatchedInode = 1024;
  const std::uint64_t unread = unread_bytes(watcher);
  return {.object = std::hash<std::string>()(report) + unread,
          .bytes = occurrences(report, "\ninotify ") * kBytesPerWatchedInode + 2 * unread};
}

}  // namespace

std::vector<DescriptorMemory> survey_descriptors(pid_t pid, const std::string& folder) {
  const Fd owner(::syscall(SYS_pidfd_open, pid, 0));
  const Fd links(::open((folder + "/fd").c_str(), O_PATH | O_CLOEXEC));
  const Fd reports(::open((folder + "/fdinfo").c_str(), O_PATH | O_CLOEXEC));
  std::vector<DescriptorMemory> found;
  if (!links || !reports) return found;
  for (const int number : numbered_entries(folder + "/fd")) {
    const std::string name = std::to_string(number);
    Result<std::string> target = read_link(links.get(), name);
    if (target && *target == "anon_inode:inotify") {
      found.push_back(watcher_memory(Fd(::syscall(SYS_pidfd_getfd, owner.get(), number, 0)),
                                     read_report(name, reports.get())));
    }
    if (!target || (target->starts_with("anon_inode:") && !target->ends_with("[eventpoll]"))) continue;
    const std::string report = read_report(name, reports.get());
    const std::uint64_t entries = occurrences(report, "\ntfd:") + occurrences(report, "\nlock:");
    DescriptorMemory memory{
        .object = std::hash<std::string>()(entries ? report : *target),
        .bytes = entries * kBytesPerWatchOrLock + sum_after(report, {"\nscm_fds:"}) * kUsualSocketBuffer};

    const bool is_socket = target->starts_with("socket:");
    struct stat status {};
    if (is_socket || (::fstatat(links.get(), name.c_str(), &status, 0) == 0 && S_ISFIFO(status.st_mode))) {
      const Fd copy(::syscall(SYS_pidfd_getfd, owner.get(), number, 0));
      if (!copy) {
        // What is open and cannot be examined counts as full.
        if (errno != EBADF) memory.bytes += kUsualSocketBuffer;
      } else if (is_socket) {
        add_socket(copy, memory);
      } else {
        memory.bytes += pipe_memory(copy);
      }
    }
    if (memory.bytes || memory.has_backlog) found.push_back(memory);
  }
  return found;
}

}  // namespace cordon::vmm
