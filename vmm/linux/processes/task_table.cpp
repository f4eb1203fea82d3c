#include "vmm/linux/processes/task_table.hpp"

#include <charconv>
#include <span>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/resolver.hpp"
#include "vmm/linux/processes/process.hpp"

namespace cordon::vmm {
namespace {

thread_local TaskRecord* task_record = nullptr;
TaskRecord* process_record = nullptr;

void enter_task(TaskRecord& record) {
  task_record = &record;
  const Result<std::string> link = read_link(AT_FDCWD, "/proc/thread-self");
  pid_t host_id = 0;
  if (link) std::from_chars(link->data() + link->rfind('/') + 1, link->data() + link->size(), host_id);
  record.host_id = host_id;
  record.process = ::getpid();
  record.id = ::gettid();
}

void store_program(TaskRecord& record, const ProgramIdentity& program) {
  ProcessTexts& texts = cell.usage->tasks.texts_of(record);
  texts.program.set(program.path);
  texts.command_line.set(program.command_line);
  record.name.set(program.name);
}

void store_working_directory(TaskRecord& record, Thread& thread) {
  if (const Result<std::string> path = working_directory(thread))
    cell.usage->tasks.texts_of(record).working_directory.set(*path);
}

}  // namespace

TaskRecord& TaskTable::claim(std::size_t place) {
  for (std::size_t used = places_used_; used <= place;) places_used_.compare_exchange_weak(used, place + 1);
  TaskRecord& record = records_.at(place);
  record.id = 0;
  record.host_id = 0;
  record.action = 0;
  record.reads_terminal = false;
  return record;
}

// Nobody clears a record: it lapses with its task.
template <typename Wanted>
std::vector<TaskRecord*> TaskTable::select(Wanted wanted) {
  std::vector<TaskRecord*> found;
  for (TaskRecord& record : std::span(records_).first(places_used_)) {
    if (record.id != 0 && wanted(record) && host_call(SYS_tgkill, record.process.load(), record.id.load(), 0))
      found.push_back(&record);
  }
  return found;
}

std::vector<TaskRecord*> TaskTable::live() {
  return select([](const TaskRecord&) { return true; });
}

TaskRecord* TaskTable::find(pid_t id) {
  const auto found = select([&](const TaskRecord& record) { return record.id == id; });
  return found.empty() ? nullptr : found[0];
}

TaskRecord* TaskTable::find_on_host(pid_t host_id) {
  const auto found = select([&](const TaskRecord& record) { return record.host_id == host_id; });
  return found.empty() ? nullptr : found[0];
}

std::vector<TaskRecord*> TaskTable::threads_of(pid_t id) {
  return select([&](const TaskRecord& record) { return record.process == id; });
}

std::vector<TaskRecord*> TaskTable::terminal_readers() {
  return select([](const TaskRecord& record) { return record.reads_terminal.load(); });
}

TaskRecord* this_task() { return task_record; }
TaskRecord* this_process() { return process_record; }

void enter_first_process() {
  std::atomic<pid_t>* place = nullptr;
  if (::getpid() != kFirstGuestPid)
    place = expect(cell.usage->admit_task(), "start a command within the session's limits.processes");
  TaskRecord& record = place ? cell.usage->record_for(place) : cell.usage->tasks.claim(0);
  record.creator = ::getppid();
  cell.usage->tasks.texts_of(record).working_directory.set("");
  enter_process(record);
}

void enter_process(TaskRecord& record) {
  process_record = &record;
  enter_task(record);
}

void enter_thread(TaskRecord& record, const std::string& name) {
  record.name.set(name);
  record.creator = ::getppid();
  enter_task(record);
}

void describe_child(Thread& parent, TaskRecord& child, const ProgramIdentity* program) {
  TaskTable& tasks = cell.usage->tasks;
  store_program(child, program ? *program : parent.process().program);
  if (!program) child.name.set(task_record->name.get());
  child.creator = process_record->id.load();
  child.mapped_bytes = program ? 0 : process_record->mapped_bytes.load();
  tasks.texts_of(child).working_directory.set(tasks.texts_of(*process_record).working_directory.get());
  if (parent.state().working_directory != parent.process().state.working_directory)
    store_working_directory(child, parent);
}

void publish_child(TaskRecord& child, pid_t id) {
  child.process = id;
  child.id = id;
}

void publish_program(const ProgramIdentity& program) {
  if (process_record) store_program(*process_record, program);
}

void publish_working_directory(Thread& thread) {
  if (process_record && !thread.pending_child()) store_working_directory(*process_record, thread);
}

void publish_mapped_bytes(std::uint64_t bytes) {
  if (process_record) process_record->mapped_bytes.store(bytes, std::memory_order_relaxed);
}

}  // namespace cordon::vmm
