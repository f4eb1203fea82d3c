#include "userspace/enforce/confined_child.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "base/error.hpp"

namespace cordon::enforce {

ConfinedChild::ConfinedChild(const std::function<int()>& body) {
  int ends[2];
  check(::pipe2(ends, O_CLOEXEC), "create a pipe");
  const Fd gate(ends[0]);
  go_.reset(ends[1]);
  // With no exit signal, the child is invisible to whatever else reaps children here.
  const long flags = CLONE_NEWPID | CLONE_PIDFD | (::geteuid() == 0 ? 0 : CLONE_NEWUSER);
  int process = -1;
  pid_ = check(::syscall(SYS_clone, flags, nullptr, &process, nullptr, nullptr), "create a PID namespace");
  if (pid_ == 0) {
    go_.reset();
    char byte = 0;
    ::_exit(::read(gate.get(), &byte, 1) == 1 ? body() : EXIT_FAILURE);
  }
  process_.reset(process);
}

ConfinedChild::~ConfinedChild() {
  if (pid_ < 0) return;
  ::kill(pid_, SIGKILL);
  wait();
}

CellIdentity ConfinedChild::identity() const {
  struct stat status {};
  check(::stat(("/proc/" + std::to_string(pid_) + "/ns/pid").c_str(), &status), "identify a PID namespace");
  return {.init = process_.get(), .pid_namespace = status.st_ino};
}

void ConfinedChild::start() { write_all(go_.get(), "!", "to a child"); }

int ConfinedChild::wait() {
  int status = 0;
  const pid_t pid = std::exchange(pid_, -1);
  return TEMP_FAILURE_RETRY(::waitpid(pid, &status, __WALL)) == pid && WIFEXITED(status) ? WEXITSTATUS(status)
                                                                                         : -1;
}

}  // namespace cordon::enforce
