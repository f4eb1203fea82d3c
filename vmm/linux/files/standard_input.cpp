#include "vmm/linux/files/standard_input.hpp"

#include <sys/stat.h>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/process_lock.hpp"

namespace cordon::vmm {
namespace {

int input_file = -1;  // one of Cell::held
struct stat input_status {};

}  // namespace

Fd take_standard_input(Start& start) {
  const ProcessLock lock;
  std::erase_if(cell.held, [](const Fd& held) { return held.get() == input_file; });
  input_file = -1;
  if (start.input_is_null) return duplicate(cell.null_input.get());
  if (start.input && ::fstat(start.input.get(), &input_status) == 0 && S_ISREG(input_status.st_mode))
    input_file = cell.held.emplace_back(duplicate(start.input.get())).get();
  return std::move(start.input);
}

bool has_input_file() { return input_file >= 0; }

bool is_input_file(const OpenFile& file) {
  const ProcessLock lock;
  struct stat status {};
  return input_file >= 0 && host_call(SYS_fstat, file.fd(), &status) &&
         status.st_dev == input_status.st_dev && status.st_ino == input_status.st_ino &&
         (::fcntl(file.fd(), F_GETFL) & O_ACCMODE) == (::fcntl(input_file, F_GETFL) & O_ACCMODE);
}

void synthesise_input_file() {
  const ProcessLock lock;
  if (input_file < 0) return;
  const Fd stand_in(::open(kInputFile + 1, O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  host_call(SYS_ftruncate, stand_in.get(), input_status.st_size).ignore_error();
}

// Linux would give it a position of its own, at the start.
Outcome reopen_input_file(Thread& thread, bool close_on_exec) {
  const ProcessLock lock;
  if (input_file < 0) return Errno{ENOENT};
  TRY(host_call(SYS_lseek, input_file, 0, SEEK_SET));
  return thread.adopt(host_call(SYS_fcntl, input_file, F_DUPFD_CLOEXEC, 0), close_on_exec);
}

}  // namespace cordon::vmm
