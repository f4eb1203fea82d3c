#include "vmm/linux/files/system_reports.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/processes/session.hpp"

namespace cordon::vmm {
namespace {

int cpu_count() {
  cpu_set_t cpus;
  return ::sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
}

std::string for_each_cpu(fmt::format_string<int&> pattern) {
  std::string text;
  for (int cpu = 0, count = cpu_count(); cpu < count; ++cpu) text += fmt::format(pattern, cpu);
  return text;
}

std::string cpu_range() { return fmt::format("0-{}\n", cpu_count() - 1); }

std::string cpu_information() {
  return for_each_cpu(
      "processor\t: {0}\nmodel name\t: Cordon virtual CPU\ncpu MHz\t\t: 0.000\nphysical id\t: 0\ncore "
      "id\t\t: {0}\n"
      "flags\t\t: fpu tsc cx8 cmov mmx fxsr sse sse2 syscall lm\n\n");
}

std::string cpu_statistics() {
  return "cpu  0 0 0 0 0 0 0 0 0 0\n" + for_each_cpu("cpu{} 0 0 0 0 0 0 0 0 0 0\n") + "btime 0\n";
}

std::string memory_information() {
  return fmt::format(
      "MemTotal: {0} kB\nMemFree: {1} kB\nMemAvailable: {1} kB\nBuffers: 0 kB\nCached: 0 kB\nActive: 0 kB\n"
      "Inactive: 0 kB\nShmem: 0 kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\n",
      cell.start.memory_limit >> 10, free_memory() >> 10);
}

std::uint64_t mapped_bytes() {
  std::uint64_t total = 0;
  for (const Region& region : process.memory.regions()) total += region.end - region.start;
  return total;
}

std::uint64_t peak_resident_bytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss << 10;
}

std::string program_name() { return process.program.path.substr(process.program.path.rfind('/') + 1, 15); }

std::string memory_map() {
  const GuestAddress stack_top = process.memory.zones().system_area;
  std::string text;
  const auto add = [&](GuestAddress start, GuestAddress end, int protection) {
    text += fmt::format("{:08x}-{:08x} {}{}{}p 00000000 00:00 0 {}\n", start, end,
                        protection & PROT_READ ? 'r' : '-', protection & PROT_WRITE ? 'w' : '-',
                        protection & PROT_EXEC ? 'x' : '-', end == stack_top ? "[stack]" : "");
  };
  for (const Region& region : process.memory.regions()) {
    const bool holds_stack = region.start < stack_top && region.end > stack_top;
    if (holds_stack) add(region.start, stack_top, region.protection);
    add(holds_stack ? stack_top : region.start, region.end, region.protection);
  }
  return text;
}

std::string process_status() {
  return fmt::format(
      "Name:\t{0}\nState:\tR "
      "(running)\nPid:\t{1}\nPPid:\t{2}\nUid:\t{3}\t{3}\t{3}\t{3}\nGid:\t{4}\t{4}\t{4}\t{4}\n"
      "VmSize:\t{5} kB\nVmHWM:\t{6} kB\nVmRSS:\t{6} kB\nThreads:\t{7}\n",
      program_name(), ::getpid(), ::getppid(), ::getuid(), ::getgid(), mapped_bytes() >> 10,
      peak_resident_bytes() >> 10, process.thread_ids().size());
}

// User time, then system time.
std::string clock_ticks(int whose) {
  rusage usage{};
  host_call(SYS_getrusage, whose, &usage).ignore_error();
  const auto ticks = [](timeval time) { return time.tv_sec * 100 + time.tv_usec / 10'000; };
  return fmt::format("{} {}", ticks(usage.ru_utime), ticks(usage.ru_stime));
}

std::string process_statistics() {
  constexpr int kFieldsAfterResident = 28;
  return fmt::format("{} ({}) R {} {} {} 0 -1 0 0 0 0 0 {} {} 20 0 {} 0 0 {} {} {}\n", ::getpid(),
                     program_name(), ::getppid(), ::getpgid(0), *session_of(0), clock_ticks(RUSAGE_SELF),
                     clock_ticks(RUSAGE_CHILDREN), process.thread_ids().size(), mapped_bytes(),
                     peak_resident_bytes() / kPage, fmt::join(std::vector<int>(kFieldsAfterResident), " "));
}

}  // namespace

std::uint64_t free_memory() {
  return cell.start.memory_limit - std::min(cell.start.memory_limit, peak_resident_bytes());
}

const std::vector<Report>& system_reports() {
  static const std::vector<Report> reports = {
      {"/proc/cpuinfo", cpu_information},
      {"/proc/meminfo", memory_information},
      {"/proc/stat", cpu_statistics},
      {"/sys/devices/system/cpu/online", cpu_range},
      {"/sys/devices/system/cpu/possible", cpu_range},
      {"/sys/devices/system/cpu/present", cpu_range},
  };
  return reports;
}

const std::vector<Report>& process_reports() {
  static const std::vector<Report> reports = {
      {"/cmdline", [] { return process.program.command_line; }},
      {"/comm", [] { return program_name() + "\n"; }},
      {"/maps", memory_map},
      {"/stat", process_statistics},
      {"/statm",
       [] {
         return fmt::format("{} {} 0 0 0 0 0\n", mapped_bytes() / kPage, peak_resident_bytes() / kPage);
       }},
      {"/status", process_status},
  };
  return reports;
}

}  // namespace cordon::vmm
