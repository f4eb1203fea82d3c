#include "userspace/controller/background_output.hpp"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/error.hpp"
#include "vmm/view/private_reserve.hpp"

namespace cordon::controller {

BackgroundOutput::BackgroundOutput(const Caller& caller, int private_output, const std::string& action_id,
                                   std::uint64_t room)
    : path_("/tmp/cordon-" + action_id + ".log"), room_(room) {
  const CallerRights rights(caller);
  // The guest may have put anything there.
  const open_how how{.flags = O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC,
                     .mode = 0600,
                     .resolve = RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  const long file = ::syscall(SYS_openat2, private_output, (".." + path_).c_str(), &how, sizeof how);
  file_.reset(static_cast<int>(check(file, "create " + path_)));
}

void BackgroundOutput::add(std::string_view bytes) try {
  if (!file_) return;
  struct statfs usage {};
  check(::fstatfs(file_.get(), &usage), "measure a session's disk");
  vmm::hide_reserve(usage);
  const std::string_view kept =
      bytes.substr(0, std::min<std::uint64_t>(room_, usage.f_bfree * vmm::kPrivateBlock));
  write_all(file_.get(), kept, path_);
  room_ -= kept.size();
  if (kept.size() == bytes.size()) return;
  const std::string limit = room_ == 0 ? "output" : "disk";
  write_all(file_.get(), "\ncordon: the rest is past the " + limit + " limit\n", path_);
  file_.reset();
} catch (const Error&) {
  file_.reset();
}

}  // namespace cordon::controller
