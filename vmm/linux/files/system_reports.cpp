#include "vmm/linux/files/system_reports.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/task_status.hpp"
#include "vmm/x86/features.hpp"

namespace cordon::vmm {
namespace {

std::string cpu_range() { return fmt::format("0-{}\n", cpu_count() - 1); }

std::string cpu_information() {
  const std::string flags = x86::feature_flags();
  std::string text;
  for (int cpu = 0, count = cpu_count(); cpu < count; ++cpu) {
    text += fmt::format(
        "processor\t: {0}\nmodel name\t: Cordon virtual CPU\ncpu MHz\t\t: 0.000\nphysical id\t: 0\n"
        "siblings\t: {1}\ncore id\t\t: {0}\ncpu cores\t: {1}\n"
        "flags\t\t:{2}\n\n",
        cpu, count, flags);
  }
  return text;
}

std::int64_t boot_time() {
  timespec now{}, up{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  ::clock_gettime(CLOCK_BOOTTIME, &up);
  return now.tv_sec - up.tv_sec - (now.tv_nsec < up.tv_nsec);
}

// The processors count as idle whenever the action does not use them.
struct ProcessorUse {
  ProcessorUse() {
    const TaskStatus init = status_of_init();
    user = init.children_user_time;
    system = init.children_system_time;
    for (const TaskRecord* task : cell.usage->tasks.live()) {
      ++threads;
      last_id = std::max<pid_t>(last_id, task->id);
      if (!task->is_process()) continue;
      const TaskStatus status = status_of(*task, Extent::kProcess);
      user += status.user_time + status.children_user_time;
      system += status.system_time + status.children_system_time;
      running += status.state == 'R';
    }
    const std::uint64_t available = ticks_now() * cpu_count();
    idle = available - std::min(available, user + system);
  }

  std::uint64_t user = 0, system = 0, idle = 0;
  int threads = 0, running = 0;
  pid_t last_id = 0;
};

std::string cpu_statistics() {
  const ProcessorUse use;
  const auto line = [&](const std::string& name, int shares) {
    return fmt::format("cpu{} {} 0 {} {} 0 0 0 0 0 0\n", name, use.user / shares, use.system / shares,
                       use.idle / shares);
  };
  std::string text = line(" ", 1);
  for (int cpu = 0, count = cpu_count(); cpu < count; ++cpu) text += line(std::to_string(cpu), count);
  return text +
         fmt::format("intr 0\nctxt 0\nbtime {}\nprocesses {}\nprocs_running {}\nprocs_blocked 0\nsoftirq 0\n",
                     boot_time(), use.last_id, use.running);
}

// Nobody keeps averages for an action, so all three are the present load, without the reader.
std::string load_average() {
  const ProcessorUse use;
  return fmt::format("{0}.00 {0}.00 {0}.00 {1}/{2} {3}\n", std::max(use.running - 1, 0), use.running,
                     use.threads, use.last_id);
}

std::string time_since_boot() {
  const auto up = static_cast<double>(ticks_now()) / 100;
  return fmt::format("{:.2f} {:.2f}\n", up, up * cpu_count());
}

std::string memory_information() {
  std::string text = fmt::format("MemTotal: {0} kB\nMemFree: {1} kB\nMemAvailable: {1} kB\n",
                                 cell.start.memory_limit >> 10, free_memory() >> 10);
  for (const char* name : {"Buffers", "Cached", "SwapCached", "Active", "Inactive", "SwapTotal", "SwapFree",
                           "Dirty", "Shmem", "Slab", "SReclaimable"}) {
    text += fmt::format("{}: 0 kB\n", name);
  }
  return text;
}

std::string network_devices() {
  return "Inter-|   Receive                                                |  Transmit\n"
         " face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo "
         "colls "
         "carrier compressed\n"
         "    lo: 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n";
}

std::string kernel_release() {
  utsname host{};
  ::uname(&host);
  return host.release;
}

std::string random_uuid() {
  std::uint16_t parts[8] = {};
  host_call(SYS_getrandom, parts, sizeof parts, 0).ignore_error();
  return fmt::format("{:04x}{:04x}-{:04x}-4{:03x}-{:04x}-{:04x}{:04x}{:04x}\n", parts[0], parts[1], parts[2],
                     parts[3] & 0xfff, (parts[4] & 0x3fff) | 0x8000, parts[5], parts[6], parts[7]);
}

struct ShownMount {
  std::string path;
  const char* type;
  dev_t device;
};

// The host's own mounts are not the action's to know.
std::vector<ShownMount> shown_mounts() {
  std::vector<ShownMount> mounts{{"/", "cordon", 0}, {"/proc", "proc", cell.private_device}};
  for (const char* path : {"/tmp", "/dev/shm", kGuestHome})
    mounts.push_back({path, "tmpfs", cell.private_device});
  if (cell.terminal_device) mounts.push_back({"/dev/pts", "devpts", cell.terminal_device});
  return mounts;
}

std::vector<Report>& known_reports() {
  using Text = std::string;
  static std::vector<Report> reports = {
      {"/proc/cpuinfo", cpu_information},
      {"/proc/diskstats", [] { return Text(); }},
      {"/proc/filesystems", [] { return Text("\tcordon\nnodev\tproc\nnodev\ttmpfs\nnodev\tdevpts\n"); }},
      {"/proc/loadavg", load_average},
      {"/proc/meminfo", memory_information},
      {"/proc/mounts", mount_list},
      {"/proc/net/dev", network_devices},
      {"/proc/stat", cpu_statistics},
      {"/proc/swaps", [] { return Text("Filename\tType\tSize\tUsed\tPriority\n"); }},
      {"/proc/sys/kernel/hostname", [] { return Text("cordon\n"); }},
      {"/proc/sys/kernel/osrelease", [] { return kernel_release() + "\n"; }},
      {"/proc/sys/kernel/ostype", [] { return Text("Linux\n"); }},
      // The most that Linux allows. Programs size their columns and tables by it.
      {"/proc/sys/kernel/pid_max", [] { return Text("4194304\n"); }},
      {"/proc/sys/kernel/pty/max", [] { return fmt::format("{}\n", kMostTerminals); }},
      {"/proc/sys/kernel/random/uuid", random_uuid},
      {"/proc/sys/kernel/threads-max", [] { return fmt::format("{}\n", cell.start.process_limit); }},
      {"/proc/uptime", time_since_boot},
      {"/proc/version", [] { return fmt::format("Linux version {} #1 Cordon\n", kernel_release()); }},
      {"/proc/vmstat", [] { return Text("pgpgin 0\npgpgout 0\npswpin 0\npswpout 0\n"); }},
      {"/sys/devices/system/cpu/online", cpu_range},
      {"/sys/devices/system/cpu/possible", cpu_range},
      {"/sys/devices/system/cpu/present", cpu_range},
  };
  return reports;
}

}  // namespace

std::string mount_list() {
  std::string text;
  for (const ShownMount& mount : shown_mounts())
    text += fmt::format("{0} {1} {0} rw 0 0\n", mount.type, mount.path);
  return text;
}

std::string mount_details() {
  std::string text;
  for (int id = 1; const ShownMount& mount : shown_mounts()) {
    text += fmt::format("{0} 1 {1}:{2} / {3} rw - {4} {4} rw\n", id++, major(mount.device),
                        minor(mount.device), mount.path, mount.type);
  }
  return text;
}

std::uint64_t free_memory() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return cell.start.memory_limit - std::min<std::uint64_t>(cell.start.memory_limit, usage.ru_maxrss << 10);
}

void note_host_limits() {
  for (const char* path : {"/proc/sys/fs/inotify/max_user_watches", "/proc/sys/vm/max_map_count",
                           "/proc/sys/vm/overcommit_memory"}) {
    if (const Fd file{::open(path, O_RDONLY | O_CLOEXEC)})
      known_reports().push_back({path, [text = read_all(file.get(), path)] { return text; }});
  }
}

std::span<const Report> system_reports() { return known_reports(); }

}  // namespace cordon::vmm
