#pragma once

#include <netinet/in.h>

#include <atomic>
#include <memory>
#include <vector>

#include "base/fd.hpp"
#include "vmm/linux/guest_types.hpp"

namespace cordon::vmm {

struct SocketState;

// What the cell knows of a host descriptor that the guest holds.
struct FileTraits {
  bool is_private = false;
  bool metered = false;  // a regular file whose growth counts against the disk limit
  int mount = -1;        // which of Start::mounts it was reached through
  bool is_terminal = false;
  std::shared_ptr<SocketState> socket{};  // of a socket that the cell may replace
  int standard_stream = -1;  // in a session's interpreter, it stands for that stream of the thread's action
};

// Stands for a file or socket that a restriction may come to close: see vmm/view/label_board.hpp.
struct Outlet {
  Fd token;  // open in every process that has the file
  unsigned restrictions = 0;
};

// Owns a host descriptor that the guest has a number for.
struct OpenFile {
  int fd() const { return host.get(); }
  // The S_IFMT bits, which are looked up once.
  mode_t type() const;

  Outlet outlet;  // first, so that it goes last
  Fd host;
  FileTraits traits;
  // Address and port, once a TCP socket has been swapped for a stream to the egress broker.
  std::atomic<std::uint64_t> brokered_peer = 0;
  mutable std::atomic<mode_t> known_mode = 0;
};

// Keeps the host descriptor open, and its number taken, for as long as a call uses it.
using FileRef = std::shared_ptr<OpenFile>;

inline FileRef make_file(Fd host, FileTraits traits = {}, Outlet outlet = {}) {
  return std::make_shared<OpenFile>(std::move(outlet), std::move(host), traits);
}

// Guest descriptor numbers. Only what was put here has one, so the cell's own descriptors cannot be named.
class DescriptorTable {
 public:
  Result<FileRef> get(GuestFd fd) const;
  // Gives the file the lowest free number from `lowest` on.
  Outcome add(FileRef file, bool close_on_exec, unsigned lowest = 0);
  // Adds both ends of a pipe or the like, and tells the guest their numbers.
  Outcome add_pair(Fd first, Fd second, bool close_on_exec, GuestPtr<int> numbers);
  Outcome put(GuestFd fd, FileRef file, bool close_on_exec);
  Outcome close(GuestFd fd);
  Result<bool> closes_on_exec(GuestFd fd) const;
  Outcome set_close_on_exec(GuestFd fd, bool close_on_exec);
  std::vector<GuestFd> numbers() const;
  void close_for_exec();

  // In the child of a fork, where threads that no longer exist hold references: gives each file a new owner,
  // and adds its host descriptor to `kept`.
  void take_over(std::vector<int>& kept);

 private:
  struct Slot {
    FileRef file;
    bool close_on_exec = false;
  };

  std::vector<Slot> slots_;
};

}  // namespace cordon::vmm
