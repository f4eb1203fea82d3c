#include "base/fd.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/error.hpp"

namespace cordon {

Fd duplicate(int fd) { return Fd(check(::fcntl(fd, F_DUPFD_CLOEXEC, 3), "duplicate a descriptor")); }

std::string read_all(int fd, std::string_view name) {
  std::string bytes;
  char block[16384];
  while (const ssize_t count = TEMP_FAILURE_RETRY(::read(fd, block, sizeof block))) {
    if (count < 0) throw_errno("read " + std::string(name));
    bytes.append(block, count);
    // A path such as /dev/zero must not use up the memory.
    if (bytes.size() > (256 << 20)) throw Error(std::string(name) + " is larger than the limit of 256 MiB");
  }
  return bytes;
}

std::string read_file(const std::string& path) {
  const std::string attempt = "read " + path;
  const Fd file(check(::open(path.c_str(), O_RDONLY | O_CLOEXEC), attempt));
  return read_all(file.get(), path);
}

void write_all(int fd, std::string_view bytes, std::string_view name) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(fd, bytes.data(), bytes.size()));
    if (count < 0) throw_errno("write " + std::string(name));
    bytes.remove_prefix(count);
  }
}

Fd sealed_memory_file(const char* name, std::string_view bytes) {
  Fd file(check(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "create a file in memory"));
  write_all(file.get(), bytes, name);
  check(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL),
        "seal a file in memory");
  return file;
}

}  // namespace cordon
