// Which threads and processes an action has, and what each runs. Every task keeps its own record, in memory
// that the action's processes share. A reader may see a text that is half rewritten, but never a wild size.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cordon::vmm {

class Thread;
struct ProgramIdentity;

inline constexpr std::size_t kMostTasks = 32768;

template <std::size_t Capacity>
class SharedText {
 public:
  // Keeps as much as fits.
  void set(std::string_view text) { size_ = static_cast<std::uint16_t>(text.copy(bytes_, Capacity)); }
  std::string get() const { return {bytes_, std::min<std::size_t>(size_, Capacity)}; }

 private:
  std::atomic<std::uint16_t> size_;
  char bytes_[Capacity];
};

struct TaskRecord {
  bool is_process() const { return id == process; }

  std::atomic<pid_t> id;
  std::atomic<pid_t> process;
  std::atomic<pid_t> host_id;  // in the host's /proc; 0 until the task has run
  std::atomic<pid_t> creator;
  std::atomic<std::uint32_t>
      action;  // of a session, that started the process; 0 for a thread or the interpreter
  std::atomic<std::uint64_t> mapped_bytes;
  std::atomic<bool> reads_terminal;
  SharedText<15> name;
};

// Most processes touch only the first page.
struct alignas(4096) ProcessTexts {
  SharedText<1022> program;
  SharedText<1022> working_directory;  // empty for Start::working_directory
  SharedText<6142> command_line;
};

class TaskTable {
 public:
  // Place 0 is the first process's. The record is blank, and no reader finds it until it has an id.
  TaskRecord& claim(std::size_t place);
  ProcessTexts& texts_of(const TaskRecord& process) { return texts_[&process - records_.data()]; }

  // These count a zombie, as Linux does.
  std::vector<TaskRecord*> live();
  TaskRecord* find(pid_t id);
  TaskRecord* find_on_host(pid_t host_id);
  std::vector<TaskRecord*> threads_of(pid_t id);
  std::vector<TaskRecord*> terminal_readers();

 private:
  template <typename Wanted>
  std::vector<TaskRecord*> select(Wanted wanted);

  std::atomic<std::size_t> places_used_;
  std::array<TaskRecord, kMostTasks> records_;
  std::array<ProcessTexts, kMostTasks> texts_;
};

// Null where no guest runs.
TaskRecord* this_task();
TaskRecord* this_process();

// The calling host thread takes on a record.
void enter_first_process();  // for a child of process 1
void enter_process(TaskRecord& record);
void enter_thread(TaskRecord& record, const std::string& name);

// The parent fills in a child's record, so that it is there when the fork returns. `program` is what the
// child is about to load, or null.
void describe_child(Thread& parent, TaskRecord& child, const ProgramIdentity* program);
void publish_child(TaskRecord& child, pid_t id);

void publish_program(const ProgramIdentity& program);
void publish_working_directory(Thread& thread);
void publish_mapped_bytes(std::uint64_t bytes);

}  // namespace cordon::vmm
