#pragma once

#include <unistd.h>

#include <string>
#include <string_view>
#include <utility>

namespace cordon {

// The sole owner of a host descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd < 0 ? -1 : fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Fd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1) {
    if (fd_ >= 0) ::close(fd_);
    fd_ = fd;
  }

 private:
  int fd_ = -1;
};

// These throw Error.
Fd duplicate(int fd);
std::string read_all(int fd, std::string_view name);
std::string read_file(const std::string& path);
void write_all(int fd, std::string_view bytes, std::string_view name);
// A file in memory that nobody can change any more.
Fd sealed_memory_file(const char* name, std::string_view bytes);

}  // namespace cordon
