#include "vmm/host/cgroups.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <filesystem>
#include <thread>

#include "base/error.hpp"

namespace cordon::vmm {
namespace {

// systemd marks the cgroup of a unit that has Delegate=yes.
bool is_delegated(const std::string& path) {
  for (const char* attribute : {"user.delegate", "trusted.delegate"}) {
    char value = 0;
    if (::getxattr(path.c_str(), attribute, &value, 1) == 1 && value == '1') return true;
  }
  return false;
}

void write_cgroup_file(const std::string& path, std::string_view value) {
  const Fd file(check(::open(path.c_str(), O_WRONLY | O_CLOEXEC), "open " + path));
  write_all(file.get(), value, path);
}

Cgroups take_over_cgroup() try {
  const std::string membership = read_file("/proc/self/cgroup");
  if (!membership.starts_with("0::")) return {.detail = "this host uses cgroup v1"};
  const std::string path = "/sys/fs/cgroup" + membership.substr(3, membership.find('\n') - 3);
  if (!is_delegated(path)) return {.detail = path + " is not delegated"};
  if (read_file(path + "/cgroup.procs") != std::to_string(::getpid()) + "\n")
    return {.detail = path + " holds other processes"};
  // Moving a process waits for an RCU grace period, so cells are born in place.
  if (::syscall(SYS_clone3, nullptr, 0) < 0 && errno != EINVAL) return {.detail = "clone3 is forbidden"};

  // Only a cgroup with no process of its own can share out resources.
  const std::string own = path + "/controller";
  if (::mkdir(own.c_str(), 0755) < 0 && errno != EEXIST) throw_errno("create " + own);
  write_cgroup_file(own + "/cgroup.procs", "0");
  write_cgroup_file(path + "/cgroup.subtree_control", "+cpu +memory +pids");
  // Every action waits for the controller and its spawners, so busy cells must not crowd them out.
  write_cgroup_file(own + "/cpu.weight", "10000");
  return {Fd(check(::open(path.c_str(), O_PATH | O_CLOEXEC), "open " + path)), path};
} catch (const Error& error) {
  return {.detail = error.what()};
}

}  // namespace

const Cgroups& delegated_cgroups() {
  // Never destroyed, since a thread may still be removing cgroups at exit.
  static const Cgroups& cgroups = *new Cgroups(take_over_cgroup());
  return cgroups;
}

bool Cgroups::ran_out_of_memory(const std::string& cell) const {
  const Fd events(folder ? ::openat(folder.get(), (cell + "/memory.events").c_str(), O_RDONLY | O_CLOEXEC)
                         : -1);
  return events &&
         read_all(events.get(), "a cell's memory.events").find("\noom_kill 0\n") == std::string::npos;
}

void Cgroups::remove_all(const std::string& prefix) const {
  if (!folder) return;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(detail, error); entry != end(entry);
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with(prefix)) continue;
    while (::rmdir(entry->path().c_str()) < 0 && errno == EBUSY)
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace cordon::vmm
