#include "vmm/linux/files/process_reports.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/system_reports.hpp"
#include "vmm/linux/processes/posix_session.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/terminals/job_control.hpp"

namespace cordon::vmm {
namespace {

// All that `stat`, `statm` and `status` are made from.
struct TaskFacts : TaskStatus {
  TaskFacts(const TaskRecord& task, Extent extent)
      : TaskStatus(status_of(task, extent)),
        id(task.id),
        process(task.process),
        group(::getpgid(process)),
        name(task.name.get()) {
    if (const Outcome found = session_of(process)) session = static_cast<pid_t>(*found);
    for (const TaskRecord* thread : cell.usage->tasks.threads_of(process)) {
      ++threads;
      if (thread->is_process() && state != 'Z') mapped_bytes = thread->mapped_bytes;
    }
    // The cell catches these for itself.
    caught &= ~(signal_bit(SIGSEGV) | signal_bit(SIGBUS));
  }

  pid_t id, process, group, session = 0;
  std::string name;
  std::uint64_t threads = 0, mapped_bytes = 0;
};

std::string task_statistics(const TaskRecord& record, Extent extent) {
  constexpr unsigned kSlaveMajor = 136;
  const TaskFacts task(record, extent);
  std::optional<unsigned> terminal;
  if (task.session) terminal = terminal_of_session(task.session);
  std::string text = fmt::format("{} ({}) {} {} {} {} ", task.id, task.name, task.state, task.parent,
                                 task.group, task.session);
  text += terminal ? fmt::format("{} {} 0 ", makedev(kSlaveMajor, *terminal),
                                 cell.usage->terminals.states[*terminal].foreground.load())
                   : "0 -1 0 ";
  text += fmt::format("{} {} {} {} {} {} {} {} ", task.minor_faults, task.children_minor_faults,
                      task.major_faults, task.children_major_faults, task.user_time, task.system_time,
                      task.children_user_time, task.children_system_time);
  text += fmt::format("{} {} {} 0 {} {} {} {} ", task.priority, task.nice, task.threads, task.start_time,
                      task.mapped_bytes, task.resident_pages, RLIM_INFINITY);
  // The zeroes are mostly addresses, which Linux too hides from strangers.
  return text + fmt::format("0 0 0 0 0 {} {} {} {} 0 0 0 {} {} 0 0 0 0 0 0 0 0 0 0 0 0 0\n", task.pending,
                            task.blocked, task.ignored, task.caught, SIGCHLD, task.processor);
}

std::string task_memory(const TaskRecord& record, Extent extent) {
  const TaskFacts task(record, extent);
  return fmt::format("{} {} 0 0 0 0 0\n", task.mapped_bytes / kPage, task.resident_pages);
}

const char* state_name(char state) {
  constexpr std::pair<char, const char*> kStates[] = {{'R', "running"}, {'D', "disk sleep"},
                                                      {'T', "stopped"}, {'t', "tracing stop"},
                                                      {'Z', "zombie"},  {'X', "dead"}};
  const auto* found = std::ranges::find(kStates, state, &std::pair<char, const char*>::first);
  return found == std::end(kStates) ? "sleeping" : found->second;
}

std::string escaped_name(const std::string& name) {
  std::string text;
  for (const char letter : name)
    text += letter == '\n' ? "\\n" : letter == '\\' ? "\\\\" : std::string(1, letter);
  return text;
}

std::string task_summary(const TaskRecord& record, Extent extent) {
  const TaskFacts task(record, extent);
  std::string text = fmt::format(
      "Name:\t{}\nState:\t{} ({})\nTgid:\t{}\nPid:\t{}\nPPid:\t{}\nTracerPid:\t0\n", escaped_name(task.name),
      task.state, state_name(task.state), task.process, task.id, task.parent);
  text += fmt::format("Uid:\t{0}\t{0}\t{0}\t{0}\nGid:\t{1}\t{1}\t{1}\t{1}\n", ::getuid(), ::getgid());
  const std::uint64_t resident = task.resident_pages * kPage;
  if (task.state != 'Z') text += fmt::format("VmSize:\t{} kB\n", task.mapped_bytes >> 10);
  rusage usage{};
  if (task.process == ::getpid() && host_call(SYS_getrusage, RUSAGE_SELF, &usage))
    text += fmt::format("VmHWM:\t{} kB\n", std::max<std::uint64_t>(usage.ru_maxrss, resident >> 10));
  if (task.state != 'Z') text += fmt::format("VmRSS:\t{} kB\n", resident >> 10);
  text +=
      fmt::format("Threads:\t{}\nSigPnd:\t{:016x}\nSigBlk:\t{:016x}\nSigIgn:\t{:016x}\nSigCgt:\t{:016x}\n",
                  task.threads, task.pending, task.blocked, task.ignored, task.caught);
  text += fmt::format("CapInh:\t{0:016x}\nCapPrm:\t{0:016x}\nCapEff:\t{0:016x}\nNoNewPrivs:\t1\n", 0);
  return text + fmt::format("voluntary_ctxt_switches:\t{}\nnonvoluntary_ctxt_switches:\t{}\n", usage.ru_nvcsw,
                            usage.ru_nivcsw);
}

std::string task_command_line(const TaskRecord& task, Extent) {
  if (task.process == ::getpid()) return process.program.command_line;
  const TaskRecord* owner = cell.usage->tasks.find(task.process);
  if (!owner || status_of(*owner, Extent::kThread).state == 'Z') return {};
  return cell.usage->tasks.texts_of(*owner).command_line.get();
}

// Linux lists them under the thread that started each. Here the first thread has them all.
std::string task_children(const TaskRecord& parent, Extent) {
  std::string text;
  for (const TaskRecord* task : cell.usage->tasks.live()) {
    if (task->is_process() && status_of(*task, Extent::kThread).parent == parent.id)
      text += fmt::format("{} ", task->id.load());
  }
  return text;
}

std::string memory_map(const TaskRecord&, Extent) {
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

std::string resource_limits(const TaskRecord&, Extent) {
  constexpr std::pair<const char*, const char*> kResources[RLIM_NLIMITS] = {
      {"cpu time", "seconds"},    {"file size", "bytes"},      {"data size", "bytes"},
      {"stack size", "bytes"},    {"core file size", "bytes"}, {"resident set", "bytes"},
      {"processes", "processes"}, {"open files", "files"},     {"locked memory", "bytes"},
      {"address space", "bytes"}, {"file locks", "locks"},     {"pending signals", "signals"},
      {"msgqueue size", "bytes"}, {"nice priority", ""},       {"realtime priority", ""},
      {"realtime timeout", "us"}};
  const auto amount = [](rlim_t value) {
    return value == RLIM_INFINITY ? "unlimited" : std::to_string(value);
  };
  std::string text = fmt::format("{:25} {:20} {:20} {:10}\n", "Limit", "Soft Limit", "Hard Limit", "Units");
  for (int resource = 0; const auto& [name, unit] : kResources) {
    rlimit limit = (ProcessLock(), process.limits[resource]);
    if (resource == RLIMIT_CPU || resource == RLIMIT_FSIZE)
      host_call(SYS_prlimit64, 0, resource, nullptr, &limit).ignore_error();
    text += fmt::format("Max {:21} {:20} {:20} {:10}\n", name, amount(limit.rlim_cur), amount(limit.rlim_max),
                        unit);
    ++resource;
  }
  return text;
}

constexpr ProcessReport kProcessReports[] = {
    {"cgroup", [](const TaskRecord&, Extent) { return std::string("0::/\n"); }},
    {"children", task_children},
    {"cmdline", task_command_line},
    {"comm", [](const TaskRecord& task, Extent) { return task.name.get() + "\n"; }},
    {"environ", [](const TaskRecord&, Extent) { return process.program.environment; }, true},
    {"limits", resource_limits, true},
    {"maps", memory_map, true},
    {"mountinfo", [](const TaskRecord&, Extent) { return mount_details(); }},
    {"mounts", [](const TaskRecord&, Extent) { return mount_list(); }},
    {"stat", task_statistics},
    {"statm", task_memory},
    {"status", task_summary},
};

}  // namespace

std::span<const ProcessReport> process_reports() { return kProcessReports; }

}  // namespace cordon::vmm
