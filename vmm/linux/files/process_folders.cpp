#include "vmm/linux/files/process_folders.hpp"

#include <fmt/format.h>

#include <charconv>
#include <set>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/process_reports.hpp"
#include "vmm/linux/files/resolver.hpp"
#include "vmm/linux/files/standard_input.hpp"
#include "vmm/linux/files/synthetic_files.hpp"
#include "vmm/linux/processes/process.hpp"

namespace cordon::vmm {
namespace {

// No guest path spells these. The first has no permissions, and the second holds each reader's /proc/self.
constexpr const char* kClosedFolder = "/cell/closed";
constexpr const char* kSelfLinks = "/cell/self";

// -1 unless the name is a number as Linux would write it.
int number_in(std::string_view name) {
  int number = -1;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return std::to_string(number) == name ? number : -1;
}

// /proc/<process>[/task/<thread>][/<entry>[/<inner>]]
struct TaskPath {
  explicit TaskPath(std::string_view path) {
    std::vector<std::string_view> names;
    for (const std::string_view name : split_path(path)) names.push_back(name);
    names.resize(6);
    if (names[0] != "proc") return;
    process = number_in(names[1]);
    const bool in_thread = names[2] == "task" && number_in(names[3]) >= 0;
    if (in_thread) thread = number_in(names[3]);
    entry = names[in_thread ? 4 : 2];
    inner = names[in_thread ? 5 : 3];
  }

  std::string folder() const {
    return thread < 0 ? fmt::format("/proc/{}", process) : fmt::format("/proc/{}/task/{}", process, thread);
  }
  TaskRecord* task() const {
    TaskRecord* found = cell.usage->tasks.find(thread < 0 ? process : thread);
    return found && (thread < 0 || found->process == process) ? found : nullptr;
  }

  pid_t process = -1, thread = -1;
  std::string entry, inner;
};

bool is_for_owner_only(std::string_view entry) {
  return entry == "fd" || std::ranges::any_of(process_reports(), [&](const ProcessReport& report) {
           return report.name == entry && report.for_owner_only;
         });
}

// Makes the numbered folders in `parent` those of `tasks`.
void list_tasks(const std::string& parent, const std::vector<TaskRecord*>& tasks) {
  std::set<int> ids;
  for (const TaskRecord* task : tasks) ids.insert(task->id);
  remove_entries(
      parent, [&](const std::string& name) { return number_in(name) >= 0 && !ids.erase(number_in(name)); });
  for (const int id : ids) make_folders(fmt::format("{}/{}", parent, id));
}

// What ended tasks have left counts against the disk limit.
void remove_ended_tasks(const std::string& parent) {
  remove_entries(
      parent, [](const std::string& name) { return number_in(name) > 0 && ::kill(number_in(name), 0) < 0; });
}

Result<std::string> descriptor_target(Thread& thread, GuestFd fd) {
  const FileRef file = TRY(thread.file(fd));
  if (is_input_file(*file)) return std::string(kInputFile);
  const Result<Place> place = place_of(*file);
  return place ? guest_name(*place) : read_link(AT_FDCWD, pinned_path(file->fd()));
}

void synthesise_descriptors(Thread& thread, const std::string& folder, const std::string& name) {
  make_folders(folder);
  const auto put = [&](GuestFd fd) {
    put_link(fmt::format("{}/{}", folder, static_cast<int>(fd)), descriptor_target(thread, fd));
  };
  if (!name.empty()) return put(GuestFd{number_in(name)});
  remove_entries(folder, [&](const std::string& old) { return !thread.file(GuestFd{number_in(old)}); });
  std::ranges::for_each(thread.state().descriptors.numbers(), put);
}

Result<std::string> task_link(Thread& thread, const TaskRecord& task, std::string_view name) {
  if (name == "root") return std::string("/");
  if (task.process == ::getpid())
    return name == "exe" ? thread.process().program.path : working_directory(thread);
  const TaskRecord* owner = cell.usage->tasks.find(task.process);
  if (!owner) return Errno{ENOENT};
  const ProcessTexts& texts = cell.usage->tasks.texts_of(*owner);
  const std::string text = name == "exe" ? texts.program.get() : texts.working_directory.get();
  return text.empty() ? cell.start.working_directory : text;
}

void synthesise_task(Thread& thread, const TaskPath& path) {
  const std::string folder = path.folder(), entry = folder + "/" + path.entry;
  const TaskRecord* task = path.task();
  if (!task) return remove_tree(folder);
  if (make_folders(folder)) remove_ended_tasks(parent_of(folder));
  const auto reports = process_reports();
  const auto report = std::ranges::find(reports, path.entry, &ProcessReport::name);
  const bool is_own = task->process == ::getpid();

  if (path.entry.empty()) {
    for (const ProcessReport& each : reports) put_placeholder(fmt::format("{}/{}", folder, each.name));
    for (const char* name : {"exe", "cwd", "root"})
      put_link(folder + "/" + name, task_link(thread, *task, name));
    make_folders(folder + "/fd");
    if (path.thread < 0) make_folders(folder + "/task");
  } else if (report != reports.end()) {
    if (is_own || !report->for_owner_only)
      put_file(entry, report->write(*task, path.thread < 0 ? Extent::kProcess : Extent::kThread));
  } else if (path.entry == "exe" || path.entry == "cwd" || path.entry == "root") {
    put_link(entry, task_link(thread, *task, path.entry));
  } else if (path.entry == "task" && path.thread < 0) {
    list_tasks(entry, cell.usage->tasks.threads_of(task->process));
  } else if (path.entry == "fd" && is_own) {
    synthesise_descriptors(thread, entry, path.inner);
  }
}

void list_processes() {
  std::vector<TaskRecord*> processes = cell.usage->tasks.live();
  std::erase_if(processes, [](const TaskRecord* task) { return !task->is_process(); });
  list_tasks("/proc", processes);
  put_placeholder("/proc/self");
  put_placeholder("/proc/thread-self");
}

std::string thread_folder_name() {
  return fmt::format("{}/task/{}", ::getpid(), this_task() ? this_task()->id.load() : ::getpid());
}

}  // namespace

std::optional<Place> place_in_proc(const std::string& guest) {
  if (!guest.starts_with("/proc/")) return std::nullopt;
  if (guest == "/proc/self") return private_place(fmt::format("{}/{}", kSelfLinks, ::getpid()));
  if (is_within(guest, "/proc/self"))
    return private_place(rebase(guest, "/proc/self", fmt::format("/proc/{}", ::getpid())));
  if (is_within(guest, "/proc/thread-self")) {
    // Threads share their descriptors, and the resolver knows those under one name.
    const bool is_shared = is_within(guest, "/proc/thread-self/fd");
    const std::string folder = is_shared ? std::to_string(::getpid()) : thread_folder_name();
    return private_place(rebase(guest, "/proc/thread-self", "/proc/" + folder));
  }
  const TaskPath path(guest);
  const TaskRecord* task = is_for_owner_only(path.entry) ? path.task() : nullptr;
  if (!task || task->process == ::getpid()) return std::nullopt;
  return private_place(rebase(guest, path.folder() + "/" + path.entry, kClosedFolder));
}

void synthesise_processes(Thread& thread, const std::string& path) {
  if (path == "/proc") {
    list_processes();
  } else if (is_within(path, kClosedFolder)) {
    make_folders(kClosedFolder, 0);
  } else if (is_within(path, kSelfLinks)) {
    make_folders(kSelfLinks);
    remove_ended_tasks(kSelfLinks);
    put_link(path, std::to_string(::getpid()));
  } else if (const TaskPath in_task(path); in_task.process >= 0) {
    synthesise_task(thread, in_task);
  }
}

}  // namespace cordon::vmm
