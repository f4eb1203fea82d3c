#include "vmm/linux/processes/task_status.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>

#include <sstream>

#include "vmm/channel/socket.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/init_service.hpp"

namespace cordon::vmm {
namespace {

// Reads the fields of a `stat` file by their numbers in proc(5), in rising order.
class StatFields {
 public:
  explicit StatFields(const std::string& text) : words_(text.substr(text.rfind(')') + 1)) {}

  template <typename... Values>
  void read(int first, Values&... values) {
    for (std::string skipped; next_ < first; ++next_) words_ >> skipped;
    (words_ >> ... >> values);
    next_ += sizeof...(values);
  }

 private:
  std::istringstream words_;
  int next_ = 3;
};

std::string fetch_stat(pid_t host_id, Extent extent) try {
  auto [near, far] = socket_pair(SOCK_SEQPACKET);
  if (!ask_init(StatRequest{std::move(far), host_id, extent == Extent::kProcess})) return {};
  return await_message<std::string>(near.get()).value_or("");
} catch (const Error&) {
  return {};
}

// `parent` is left in the host's terms.
TaskStatus parse_stat(const std::string& text) {
  TaskStatus status;
  StatFields fields(text);
  fields.read(3, status.state, status.parent);
  fields.read(10, status.minor_faults, status.children_minor_faults, status.major_faults,
              status.children_major_faults, status.user_time, status.system_time, status.children_user_time,
              status.children_system_time, status.priority, status.nice);
  fields.read(22, status.start_time);
  fields.read(24, status.resident_pages);
  fields.read(31, status.pending, status.blocked, status.ignored, status.caught);
  fields.read(39, status.processor);
  return status;
}

}  // namespace

TaskStatus status_of(const TaskRecord& task, Extent extent) {
  const pid_t host_id = task.host_id;
  const std::string text = host_id ? fetch_stat(host_id, extent) : "";
  // This describes a child that has yet to run.
  if (text.empty()) return {.parent = task.creator, .start_time = ticks_now()};
  TaskStatus status = parse_stat(text);
  const TaskRecord* parent = cell.usage->tasks.find_on_host(status.parent);
  status.parent = parent ? parent->id.load() : 1;
  // The host saw the reader waiting for its answer.
  if (&task == (this_task() ? this_task() : this_process())) status.state = 'R';
  return status;
}

TaskStatus status_of_init() { return parse_stat(fetch_stat(0, Extent::kProcess)); }

std::uint64_t ticks_now() {
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec * 100 + now.tv_nsec / 10'000'000;
}

std::string read_host_stat(pid_t host_id, bool whole_process) {
  static const Result<std::string> init = read_link(AT_FDCWD, "/proc/self");
  if (!init) return {};
  const std::string name = host_id ? std::to_string(host_id) : *init;
  const std::string path =
      whole_process ? fmt::format("/proc/{}/stat", name) : fmt::format("/proc/{0}/task/{0}/stat", name);
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text(2048, '\0');
  text.resize(std::max<ssize_t>(0, ::read(file.get(), text.data(), text.size())));
  // On the host, every task of a cell stays in the session of its process 1, and no other can join.
  std::string session;
  StatFields(text).read(6, session);
  return session == *init ? text : "";
}

}  // namespace cordon::vmm
