#include "userspace/controller/memory_use.hpp"

#include <fcntl.h>
#include <linux/kcmp.h>
#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <vector>

#include "base/error.hpp"
#include "base/fd.hpp"

namespace cordon::controller {
namespace {

// About as fast as a process can fill huge pages.
constexpr std::uint64_t kBytesPerMicrosecond = 8000;
constexpr std::chrono::milliseconds kShortestPause{2};
constexpr std::chrono::milliseconds kLongestPause{250};

struct Process {
  pid_t pid = 0;
  pid_t parent = 0;
  std::chrono::nanoseconds processor_time{};
  std::string folder;  // in /proc, of a thread that is alive
  std::uint64_t resident = 0;
  std::uint64_t page_tables = 0;
};

// Zero if the process has gone.
std::chrono::nanoseconds processor_time(pid_t pid) {
  clockid_t clock = 0;
  timespec time{};
  if (::clock_getcpuclockid(pid, &clock) == 0) ::clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Empty if the process has gone.
std::string read_proc_file(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno != ENOENT && errno != ESRCH && errno != EACCES) throw_errno("read " + path);
  try {
    return file ? read_all(file.get(), path) : "";
  } catch (const Error&) {
    return "";
  }
}

std::uint64_t sum_of_fields(const std::string& text, std::initializer_list<std::string_view> names) {
  std::uint64_t kibibytes = 0;
  for (const std::string_view name : names) {
    const std::size_t at = text.find(name);
    if (at != std::string::npos) kibibytes += std::strtoull(&text[at + name.size()], nullptr, 10);
  }
  return kibibytes * 1024;
}

std::vector<Process> survey_tree(pid_t root) {
  std::vector<Process> tree = {{root}};
  for (std::size_t i = 0; i < tree.size(); ++i) {
    tree[i].processor_time = processor_time(tree[i].pid);
    std::error_code error;
    const std::string threads = "/proc/" + std::to_string(tree[i].pid) + "/task";
    for (std::filesystem::directory_iterator thread(threads, error); thread != end(thread);
         thread.increment(error)) {
      const std::string folder = thread->path();
      // A first thread that has exited shows no memory, though the others still use it.
      if (tree[i].resident == 0) {
        const std::string status = read_proc_file(folder + "/status");
        tree[i].folder = folder;
        tree[i].resident = sum_of_fields(status, {"\nRssAnon:", "\nRssShmem:", "\nVmSwap:"});
        tree[i].page_tables = sum_of_fields(status, {"\nVmPTE:"});
      }
      std::istringstream children(read_proc_file(folder + "/children"));
      for (pid_t child = 0; children >> child;) tree.push_back({child, tree[i].pid});
    }
  }
  return tree;
}

// Slower than the resident size, but a page that forks share counts once.
std::uint64_t proportional_size(const Process& process) {
  const bool borrows_parents_memory =
      process.parent && ::syscall(SYS_kcmp, process.pid, process.parent, KCMP_VM, 0, 0) == 0;
  if (borrows_parents_memory) return 0;
  const std::string rollup = read_proc_file(process.folder + "/smaps_rollup");
  if (!rollup.empty())
    return process.page_tables + sum_of_fields(rollup, {"\nPss_Anon:", "\nPss_Shmem:", "\nSwapPss:"});
  // The process has ended since the survey, or hides its mappings.
  return sum_of_fields(read_proc_file(process.folder + "/status"),
                       {"\nRssAnon:", "\nRssShmem:", "\nVmSwap:"});
}

}  // namespace

bool MemoryMeter::any_has_run() const {
  return std::ranges::any_of(processor_times_,
                             [](const auto& known) { return processor_time(known.first) != known.second; });
}

MemoryCheck MemoryMeter::check(pid_t root, std::uint64_t limit) {
  // An action that has not run has neither grown nor forked, which makes hundreds of waiting ones cheap.
  if (!processor_times_.empty() && !any_has_run()) return last_;
  cordon::check(::access("/proc/thread-self/children", R_OK),
                "list an action's processes to limit their memory", "use a kernel with CONFIG_PROC_CHILDREN");
  const Clock::time_point began = Clock::now();
  const std::vector<Process> tree = survey_tree(root);
  processor_times_.clear();
  for (const Process& process : tree) processor_times_.emplace_back(process.pid, process.processor_time);

  std::uint64_t used = 0;
  for (const Process& process : tree) used += process.resident + process.page_tables;
  if (used > limit) {
    used = 0;
    for (const Process& process : tree) used += proportional_size(process);
  }
  if (used > limit) return last_ = {true};

  const std::chrono::microseconds to_fill((limit - used) / kBytesPerMicrosecond);
  // Measuring must not take more than a small share of the controller's time.
  const Clock::duration affordable = (Clock::now() - began) * 8;
  return last_ = {false, std::clamp<Clock::duration>(std::max<Clock::duration>(to_fill, affordable),
                                                     kShortestPause, kLongestPause)};
}

}  // namespace cordon::controller
