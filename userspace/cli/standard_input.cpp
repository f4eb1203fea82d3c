#include "userspace/cli/standard_input.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

namespace cordon::cli {
namespace {

// The socket carries no descriptors, so a file travels whole, inside the request.
constexpr off_t kLargestFileInRequest = 16 << 20;

// The action may read what the caller gave it, but not write to it.
Fd input_for_reading() {
  if ((::fcntl(STDIN_FILENO, F_GETFL) & (O_ACCMODE | O_PATH)) == O_RDONLY) return duplicate(STDIN_FILENO);
  if ((::fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) != O_RDWR) return {};
  Fd file(::open("/proc/self/fd/0", O_RDONLY | O_CLOEXEC));
  if (file && ::lseek(file.get(), ::lseek(STDIN_FILENO, 0, SEEK_CUR), SEEK_SET) < 0) return {};
  return file;
}

}  // namespace

void offer_standard_input(controller::ActionRequest& request, bool over_socket) {
  struct stat status {};
  ::fstat(STDIN_FILENO, &status);
  if (S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3)) return;
  if (S_ISREG(status.st_mode) && !request.tty && (!over_socket || status.st_size <= kLargestFileInRequest)) {
    if (Fd file = input_for_reading()) request.stdin_file = std::make_shared<Fd>(std::move(file));
  }
  request.stdin_open = !request.stdin_file;
}

}  // namespace cordon::cli
