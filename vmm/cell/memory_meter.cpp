#include "vmm/cell/memory_meter.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <sstream>
#include <unordered_map>

#include "base/error.hpp"
#include "vmm/cell/proc_files.hpp"
#include "vmm/linux/processes/signals.hpp"
#include "vmm/linux/sockets/backlog.hpp"

namespace cordon::vmm {
namespace {

// An estimate, since nothing reports it: a kernel stack, and a vCPU with its saved state and caches.
constexpr std::uint64_t kKernelBytesPerThread = 128 << 10;
// A busy server has a backlog now and then. Further listeners with one count as full.
constexpr std::uint64_t kUncountedBacklogs = 2;

// Zero if the process has gone.
std::chrono::nanoseconds processor_time_of(pid_t pid) {
  clockid_t clock = 0;
  timespec time{};
  if (::clock_getcpuclockid(pid, &clock) == 0) ::clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::string thread_folder(pid_t pid, pid_t thread) {
  return "/proc/" + std::to_string(pid) + "/task/" + std::to_string(thread);
}

std::uint64_t resident_in(const std::string& status) {
  return sum_after(status, {"\nRssAnon:", "\nRssShmem:", "\nVmSwap:"}) << 10;
}

// What this needs of a `stat` file. The guest chooses the name that comes before it.
struct Activity {
  explicit Activity(const std::string& folder) {
    const std::string report = read_report(folder + "/stat");
    std::istringstream fields(report.substr(report.rfind(')') + 1));
    std::string skipped;
    fields >> state;
    for (int field = 4; field < 10; ++field) fields >> skipped;
    fields >> minor_faults;
  }

  char state = 0;
  std::uint64_t minor_faults = 0;
};

// Slower than the resident size, but a page that forks share counts once.
std::uint64_t proportional_size(const std::string& folder) {
  const std::string rollup = read_report(folder + "/smaps_rollup");
  if (!rollup.empty()) return sum_after(rollup, {"\nPss_Anon:", "\nPss_Shmem:", "\nSwapPss:"}) << 10;
  // The process has ended since the survey, or hides its mappings.
  return resident_in(read_report(folder + "/status"));
}

}  // namespace

bool MemoryMeter::has_run() const {
  return processes_.empty() || std::ranges::any_of(processes_, [](const auto& known) {
           return processor_time_of(known.first) != known.second.processor_time;
         });
}

bool MemoryMeter::has_guests() const {
  return !read_report(thread_folder(init_, init_) + "/children").empty();
}

void MemoryMeter::pause(Throttle& throttle) const {
  throttle.pause();
  for (const auto& [pid, usage] : processes_) {
    if (pid == init_) continue;
    // A kick would make a sleeping thread begin its wait again.
    for (const pid_t thread : usage.threads) {
      if (Activity(thread_folder(pid, thread)).state == 'R') ::syscall(SYS_tgkill, pid, thread, kKickSignal);
    }
  }
}

MemoryMeter::Usage MemoryMeter::examine(pid_t pid) {
  const std::string folder = "/proc/" + std::to_string(pid);
  Usage usage{.processor_time = processor_time_of(pid),
              .folder = folder,
              .threads = numbered_entries(folder + "/task"),
              .faults = Activity(folder).minor_faults};
  // A first thread that has exited shows no memory, though the others still use it.
  for (const pid_t thread : usage.threads) {
    usage.folder = thread_folder(pid, thread);
    const std::string status = read_report(usage.folder + "/status");
    usage.resident = resident_in(status);
    usage.kernel = (sum_after(status, {"\nVmPTE:"}) << 10) + usage.threads.size() * kKernelBytesPerThread;
    if (usage.resident) break;
  }
  usage.descriptors = survey_descriptors(pid, usage.folder);
  return usage;
}

std::uint64_t MemoryMeter::survey() {
  Processes before = std::exchange(processes_, {});
  std::uint64_t growth = 0;
  for (std::vector<pid_t> waiting{init_}; !waiting.empty();) {
    const pid_t pid = waiting.back();
    waiting.pop_back();
    if (processes_.contains(pid)) continue;
    Usage& old = before[pid];
    Usage& usage = processes_[pid];
    if (!old.folder.empty() && old.processor_time == processor_time_of(pid)) {
      usage = std::move(old);
    } else {
      usage = examine(pid);
      // Copying a page that was shared takes a fault, and leaves the resident size as it was.
      growth += usage.resident - std::min(usage.resident, old.resident) +
                (usage.faults - std::min(usage.faults, old.faults)) * ::getpagesize();
    }
    for (const pid_t thread : usage.threads) {
      std::istringstream children(read_report(thread_folder(pid, thread) + "/children"));
      for (pid_t child = 0; children >> child;) waiting.push_back(child);
    }
  }
  return growth;
}

std::uint64_t MemoryMeter::kernel_memory() const {
  std::uint64_t total = 0, backlogs = 0;
  std::unordered_map<std::uint64_t, DescriptorMemory> objects;
  for (const auto& [pid, usage] : processes_) {
    total += usage.kernel;
    for (const DescriptorMemory& memory : usage.descriptors) {
      DescriptorMemory& largest = objects[memory.object];
      if (memory.bytes >= largest.bytes) largest = memory;
    }
  }
  for (const auto& [object, memory] : objects) {
    total += memory.bytes;
    if (memory.has_backlog && ++backlogs > kUncountedBacklogs) total += kLongestBacklog * kUsualSocketBuffer;
  }
  return total;
}

std::uint64_t MemoryMeter::measure(std::uint64_t limit, Throttle& throttle) {
  check(::access("/proc/thread-self/children", R_OK), "list an action's processes to limit their memory",
        "use a kernel with CONFIG_PROC_CHILDREN");
  pages_ += survey();
  std::uint64_t resident = 0;
  for (const auto& [pid, usage] : processes_) resident += usage.resident;
  pages_ = std::min(pages_, resident);
  if (const std::uint64_t most = pages_ + kernel_memory(); most <= limit) return most;

  pause(throttle);
  // What was kept for an idle process is out of date if another has read from its pipes and sockets.
  for (auto& [pid, usage] : processes_) {
    if (!usage.descriptors.empty()) usage.descriptors = survey_descriptors(pid, usage.folder);
  }
  pages_ = 0;
  for (const auto& [pid, usage] : processes_) pages_ += proportional_size(usage.folder);
  return pages_ + kernel_memory();
}

}  // namespace cordon::vmm
